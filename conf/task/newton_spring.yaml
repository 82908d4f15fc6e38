# The position of a body on a spring, pushed by the input
_target_: w2c.tasks.numeric.generated.RuleTask
name: newton_spring
rule: w2c.tasks.numeric.rules.dynamics.motion
params: {stiffness: 1}
inputs: {x: [-10, 10]}
outputs: [y]
length: 10
long_length: 50
sampler: null
