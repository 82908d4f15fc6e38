"""The transformers that programs explain: pretrained language models, and small models that are decompiled."""
