# Llama-3.2-3B: 28 layers of 24 heads; gated, so log in to the Hub first
_target_: w2c.lm.source.Pretrained
path: meta-llama/Llama-3.2-3B  # A folder or a Hub id.
revision: null
bos: auto  # auto (as the tokenizer does), always or never
dtype: bfloat16  # float32 or bfloat16
