# DistilGPT-2, 82M parameters: 6 layers of 12 heads
_target_: w2c.lm.source.Pretrained
path: distilbert/distilgpt2  # A folder or a Hub id.
revision: null
bos: auto  # auto (as the tokenizer does), always or never
dtype: float32  # float32 or bfloat16
