# A GPT-2 to decompile: yours with model.path=DIR_OR_HUB_ID, or else a small one that is trained first
_target_: w2c.decompile.source.Gpt2
path: null
# The rest is for training, and has no effect once there is a path.
layers: 2
heads: 1
width: 64
dropout: 0.1
train_length: 50  # The longest input that it is trained on.
max_steps: 5000
batch_size: 64
learning_rate: 2.0e-3
weight_decay: 0.1
