# The position of a body pushed by the input, under gravity
_target_: w2c.tasks.numeric.generated.RuleTask
name: newton_gravity
rule: w2c.tasks.numeric.rules.dynamics.motion
params: {gravity: 1}
inputs: {x: [-10, 10]}
outputs: [y]
length: 10
long_length: 50
sampler: null
