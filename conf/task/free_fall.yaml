# The height of a falling body under real-valued thrust
_target_: w2c.tasks.numeric.generated.RuleTask
name: free_fall
rule: w2c.tasks.numeric.rules.dynamics.motion
params: {step: 0.1, gravity: 9.81}
inputs: {x: [-1.0, 1.0]}
outputs: [y]
length: 10
long_length: 50
sampler: null
