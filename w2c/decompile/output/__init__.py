"""From a circuit to `program.py`, and measuring that file against the model."""
