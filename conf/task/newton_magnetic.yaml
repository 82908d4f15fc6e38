# The two coordinates of a charge in a magnetic field
_target_: w2c.tasks.numeric.generated.RuleTask
name: newton_magnetic
rule: w2c.tasks.numeric.rules.dynamics.magnetic_motion
params: {}
inputs: {a: [-10, 10], b: [-10, 10]}
outputs: [p, q]
length: 10
long_length: 50
sampler: null
