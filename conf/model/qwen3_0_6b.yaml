# Qwen3-0.6B, with 448 heads
_target_: w2c.lm.source.Pretrained
path: Qwen/Qwen3-0.6B  # A folder or a Hub id.
revision: null
bos: auto  # auto (as the tokenizer does), always or never
dtype: float32  # float32 or bfloat16
