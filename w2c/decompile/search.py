"""Where a released `Pruner` imports `Search` from."""

from w2c.decompile.circuit.search import Search

__all__ = ["Search"]
