# The temperature falls by a constant factor at each step (the paper's schedule)
_target_: w2c.discrete.schedules.Geometric
start: 10.0
end: 0.1
