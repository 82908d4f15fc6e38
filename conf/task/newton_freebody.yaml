# The position of a body pushed by the input
_target_: w2c.tasks.numeric.generated.RuleTask
name: newton_freebody
rule: w2c.tasks.numeric.rules.dynamics.motion
params: {}
inputs: {x: [-10, 10]}
outputs: [y]
length: 10
long_length: 50
sampler: null
