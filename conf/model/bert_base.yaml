# BERT-base, uncased, 110M parameters: an encoder with 12 layers of 12 heads
_target_: w2c.models.pretrained.source.Pretrained
path: google-bert/bert-base-uncased  # A folder or a Hub id.
revision: null
bos: auto  # auto (as the tokenizer does), always or never
dtype: float32  # float32 or bfloat16
lora_alpha: null  # For LoRA weights that were saved without their adapter_config.json.
ignore_custom_code: false  # true lets transformers' class stand in for the code that auto_map names.
