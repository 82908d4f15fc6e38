# The temperature stays the same until the choices are frozen
_target_: w2c.discrete.schedules.Constant
value: 1.0
