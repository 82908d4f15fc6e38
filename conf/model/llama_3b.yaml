# Llama-3.2-3B: 28 layers of 24 heads; gated, so log in to the Hub first
_target_: w2c.models.pretrained.source.Pretrained
path: meta-llama/Llama-3.2-3B  # A folder or a Hub id.
revision: null
bos: auto  # auto (as the tokenizer does), always or never
dtype: bfloat16  # float32 or bfloat16
lora_alpha: null  # For LoRA weights that were saved without their adapter_config.json.
ignore_custom_code: false  # true lets transformers' class stand in for the code that auto_map names.
