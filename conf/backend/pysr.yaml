# PySR, in a subprocess (the 'pysr' extra); it downloads Julia on first use
_target_: w2c.symreg.pysr.PySRSearch
operators: [add, sub, mul, div, abs, max, min, mod, greater]  # sign, sin, cos, exp and log can be added.
iterations: 40
max_size: 20  # Nodes in a formula.
seed: 0
timeout: 900  # Seconds for one search, Julia's start included. Past it the run stops, and can be resumed.
