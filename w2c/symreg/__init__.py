"""Symbolic regression: back ends that turn columns and a target into formulas, behind one protocol."""
