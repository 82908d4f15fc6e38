"""Symbolic regression, with which `train-discrete` finds a formula for each sub-MLP (arXiv 2601.05770).

`protocol.py` has the interface, and `search.py` the default back end. A *linear form* is a weighted sum of the input
columns, and a *hinge* is a ReLU of one, which bends at its *kink*. To *snap* a constant is to round it to a simple
number.
"""
