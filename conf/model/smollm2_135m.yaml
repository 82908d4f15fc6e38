# SmolLM2-135M-Instruct, a Llama: 30 layers of 9 heads
_target_: w2c.models.pretrained.source.Pretrained
path: HuggingFaceTB/SmolLM2-135M-Instruct  # A folder or a Hub id.
revision: null
bos: auto  # auto (as the tokenizer does), always or never
dtype: float32  # float32 or bfloat16
lora_alpha: null  # For LoRA weights that were saved without their adapter_config.json.
ignore_custom_code: false  # true lets transformers' class stand in for the code that auto_map names.
