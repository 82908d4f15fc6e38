"""Checking a stored program against its stored network."""
