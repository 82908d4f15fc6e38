"""Proves an emitted file equal to its network, or to another file, at every length."""
