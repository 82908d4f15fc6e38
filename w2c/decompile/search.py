"""The public name of `Search`, which a `backends.Pruner` uses to score and refit circuits."""

from w2c.decompile.circuit.search import Search

__all__ = ["Search"]
