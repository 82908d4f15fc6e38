"""A model as a circuit: translation, the forward pass, exact rewrites, and fitting its numbers to the model."""

# A released `Pruner` imports these from here.
from w2c.decompile.circuit.graph import Circuit, Edge, Port, Read

__all__ = ["Circuit", "Edge", "Port", "Read"]
