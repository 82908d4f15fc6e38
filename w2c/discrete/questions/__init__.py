"""Finds what the data leaves open in a program that is right on every row, and which new data would settle it."""
