# GPT-2, 124M parameters: 12 layers of 12 heads
_target_: w2c.lm.source.Pretrained
path: openai-community/gpt2  # A folder or a Hub id.
revision: null
bos: auto  # auto (as the tokenizer does), always or never
dtype: float32  # float32 or bfloat16
