"""The hardened Discrete Transformer: its modules, their graph and its stored form. Needs no torch."""
