# The temperature falls by a constant factor at each step (as in arXiv 2601.05770)
_target_: w2c.discrete.schedules.Geometric
start: 10.0
end: 0.1
