"""Causal pruning, step 2 of arXiv 2602.08857: removes a circuit's edges while it still matches the model."""
