"""Turns a small transformer into a D-RASP program (arXiv 2602.08857). `command.py` has the stages.

- *Match* is the share of sequences on which a circuit or a program predicts as the model does, at every *supervised*
  position, which is one that the task scores. A *floor* is the match that a step must keep.
- *Naming* replaces a learnt MLP by a library operator, or a learnt matrix by a *form*: a short sum of index patterns.
- A *swap* is an activation patch. *Swap agreement* is how often program and model agree on predictions that it changes.
- `lines` counts a program's statements, and a *draft* is a candidate for the program that is emitted.
"""
