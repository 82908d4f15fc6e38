# A transformer to decompile: yours with model.path=DIR_OR_FILE_OR_HUB_ID, or else a small GPT-2 that is trained first
_target_: w2c.decompile.source.Gpt2
path: null
revision: null  # A branch, tag or commit of a Hub id.
lora_alpha: null  # For LoRA weights that were saved without their adapter_config.json.
# What a file of weights may not say. null leaves the model's own word, or else the usual value.
activation: null  # relu for TransformerLens.
causal: null  # false if attention goes both ways.
pad_token: null  # The id of a token that no head attends to.
norm: null  # layer, rms or none. Needed for a norm without weights, which leaves no trace in a file.
parallel: null  # true if a block's MLP does not see its heads.
heads: null  # In each layer. Needed for nanoGPT without its model_args; 1 for training.
# The rest is for training, and has no effect once there is a path.
layers: 2
width: 64
dropout: 0.1
train_length: 50  # The longest input that it is trained on.
max_steps: 5000
batch_size: 64
learning_rate: 2.0e-3
weight_decay: 0.1
