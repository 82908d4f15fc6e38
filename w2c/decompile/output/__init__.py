"""Emits a circuit as `program.py`, and runs that file beside the model."""
