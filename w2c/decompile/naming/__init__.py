"""Replacing a pruned circuit's MLPs and matrices by operators and patterns that can be read."""
