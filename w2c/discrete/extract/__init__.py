"""Extracts a program from a trained network. Nothing here may import a task, or any code that sees labels."""
