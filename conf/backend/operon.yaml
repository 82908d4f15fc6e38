# Genetic programming with pyoperon (the 'operon' extra); it has no remainders or conditions
_target_: w2c.symreg.operon.OperonSearch
operators: [add, sub, mul, abs, max, min]  # div, sin, cos, exp and log can be added.
population: 300
generations: 30
restarts: 3  # Searches from other seeds, while no formula fits.
max_size: 15  # Nodes in a formula.
seed: 0
