"""Reads a program straight from weights that compute one exactly, as a compiled model's do. Start at `reading`."""
