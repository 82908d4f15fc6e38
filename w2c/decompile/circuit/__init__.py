"""A model as a circuit: its translation, forward pass, exact rewrites, scoring and refitting. Start at `graph`."""

from w2c.decompile.circuit.graph import Circuit

__all__ = ["Circuit"]
