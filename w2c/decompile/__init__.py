"""Turns a small transformer into a D-RASP program (arXiv 2602.08857). `command.py` has the stages.

*Match* is the share of sequences on which a circuit or a program predicts as the model does, and a *floor* is the match
that a step must keep. A *swap* is an activation patch, and `lines` counts a program's statements.
"""
