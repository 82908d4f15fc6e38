# An exponential moving average of real inputs
_target_: w2c.tasks.numeric.generated.RuleTask
name: ema
rule: w2c.tasks.numeric.rules.dynamics.moving_average
params: {weight: 0.2}
inputs: {x: [-1.0, 1.0]}
outputs: [y]
length: 10
long_length: 50
sampler: null
