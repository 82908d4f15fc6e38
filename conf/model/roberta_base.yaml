# RoBERTa-base, an encoder with 144 heads
_target_: w2c.models.pretrained.source.Pretrained
path: FacebookAI/roberta-base  # A folder or a Hub id.
revision: null
bos: auto  # auto (as the tokenizer does), always or never
dtype: float32  # float32 or bfloat16
lora_alpha: null  # For LoRA weights that were saved without their adapter_config.json.
ignore_custom_code: false  # true lets transformers' class stand in for the code that auto_map names.
