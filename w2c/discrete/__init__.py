"""`train-discrete`: the Discrete Transformer, its training, and the extraction of Python from its weights."""
