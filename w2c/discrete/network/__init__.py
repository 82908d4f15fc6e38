"""Defines the hardened Discrete Transformer: its modules, their graph and its stored form. It needs no torch."""
