# A transformer to decompile: yours with model.path=DIR_OR_FILE_OR_HUB_ID, or else a small GPT-2 that is trained first
_target_: w2c.decompile.source.Gpt2
path: null
revision: null  # A branch, tag or commit of a Hub id.
lora_alpha: null  # For LoRA weights that were saved without their adapter_config.json.
# What a file of weights may not say. null takes the file's own config, else what fits the targets, else the usual value.
activation: null  # relu, gelu, gelu_new or silu.
causal: null  # false if attention goes both ways.
pad_token: null  # The id of a token that no head attends to.
norm: null  # layer, rms or none. Needed for a norm without weights, which leaves no trace in a file.
final_norm: null  # The kind of the last norm, if it differs from the others.
epsilon: null  # What a norm adds to the variance; usually 1e-5.
attention_scale: null  # What attention scores are divided by: 1 for no scaling, and usually the root of the head size.
inverse_layer_scale: null  # true if the scores of layer n are also divided by n + 1.
window: null  # How many tokens a head sees, or a list with one number for each layer. 0 means all.
positions: null  # learnt or rotary. A model with shortformer or alibi positions is refused.
rotary_base: null  # These three describe the rotary positions of TransformerLens 4, which saves no angles.
rotary_dim: null
rotary_pairs: null  # neighbours or halves.
parallel: null  # true if a block's MLP does not see its heads.
heads: null  # Heads per layer, which files of nanoGPT, minGPT and TransformerLens 4 hide. Training takes 1.
# The rest is for training, and has no effect once there is a path.
layers: 2
width: 64
dropout: 0.1
train_length: 50  # The longest input that it is trained on.
max_steps: 5000
batch_size: 64
learning_rate: 2.0e-3
weight_decay: 0.1
