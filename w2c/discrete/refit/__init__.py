"""Trains a network after its choices have hardened: least squares, local search and pruning.

These stages are our additions to the paper's method. All of them see the training labels.
"""
