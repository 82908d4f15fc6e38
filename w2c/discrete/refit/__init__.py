"""Trains a network after its choices have hardened: least squares, local search and pruning.

These stages are our additions to the method of arXiv 2601.05770. All of them see the training labels.
"""
