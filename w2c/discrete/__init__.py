"""`train-discrete`: trains a Discrete Transformer (arXiv 2601.05770), and extracts Python from its weights.

`command.py` has the stages. A *column* is one scalar of the residual stream, a *member* is one seed's trained network,
and a *rung* is one architecture of the search. A *flow* is a differential equation, a *map* is a series with no input,
and a *machine* is a finite state machine.
"""
