# The temperature falls in a straight line
_target_: w2c.discrete.schedules.Linear
start: 10.0
end: 0.1
