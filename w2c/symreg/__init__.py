"""Symbolic regression, with which `train-discrete` finds a formula for each sub-MLP (arXiv 2601.05770)."""
