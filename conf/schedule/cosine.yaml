# The temperature falls along half a cosine
_target_: w2c.discrete.schedules.Cosine
start: 10.0
end: 0.1
