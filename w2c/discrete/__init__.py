"""`train-discrete`: trains a Discrete Transformer (arXiv 2601.05770), and extracts Python from its weights."""
