# BERT-base, uncased, 110M parameters: an encoder with 12 layers of 12 heads
_target_: w2c.lm.source.Pretrained
path: google-bert/bert-base-uncased  # A folder or a Hub id.
revision: null
bos: auto  # auto (as the tokenizer does), always or never
dtype: float32  # float32 or bfloat16
