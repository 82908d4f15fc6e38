# The position of a damped spring under a real-valued force
_target_: w2c.tasks.numeric.generated.RuleTask
name: damped_spring
rule: w2c.tasks.numeric.rules.dynamics.motion
params: {step: 0.1, stiffness: 2, damping: 0.5}
inputs: {x: [-1.0, 1.0]}
outputs: [y]
length: 10
long_length: 50
sampler: null
