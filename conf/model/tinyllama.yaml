# TinyLlama-1.1B: 22 layers of 32 heads
_target_: w2c.lm.source.Pretrained
path: TinyLlama/TinyLlama-1.1B-Chat-v1.0  # A folder or a Hub id.
revision: null
bos: auto  # auto (as the tokenizer does), always or never
dtype: float32  # float32 or bfloat16
