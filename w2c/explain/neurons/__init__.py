"""Finds the MLP neurons that carry a behaviour, writes them as code, and tests a program's neurons by patching."""
