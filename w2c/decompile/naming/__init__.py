"""Naming, steps 3 and 4 of arXiv 2602.08857: replaces MLPs by operators and matrices by patterns. Start at `steps`."""
