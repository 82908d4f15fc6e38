"""Turns a small transformer into a D-RASP program (arXiv 2602.08857). `command.py` has the stages."""
