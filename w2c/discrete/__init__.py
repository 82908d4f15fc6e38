"""`train-discrete`: trains a Discrete Transformer (arXiv 2601.05770), and extracts Python from its weights.

`command.py` has the stages. Throughout the package:

- A *column* is one scalar of the residual stream. A *module* computes one: a head, or a small MLP called a *sub-MLP*.
- A network's *wiring* is what each module reads. It is soft while it anneals, and *hardened* once it is at its argmax.
- A *population* has a network, or *member*, for each seed. A *rung* is one architecture of the search.
- A *flow* is a differential equation, and its *rates* are the derivatives. A *map* is a series with no input.
- A *machine* is a finite state machine, and *words* are categorical values, which networks see as integer codes.
- A *free run* feeds a program its own earlier outputs. *One step ahead*, it is fed the true ones (teacher forcing).
"""
