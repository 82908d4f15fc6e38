# A small transformer with rotary positions, which is trained first and then decompiled
defaults:
  - small_gpt2
  - _self_
_target_: w2c.decompile.source.Llama
family: llama  # Or mistral, qwen2, qwen3 or gpt_neox.
dropout: 0.0
