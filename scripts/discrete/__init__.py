"""Benchmarks of `train-discrete`. Each is run as `python -m scripts.discrete.NAME --out FOLDER`."""
