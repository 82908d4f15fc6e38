"""Training after the choices have hardened: least squares, re-pointing and pruning. All of it sees labels."""
