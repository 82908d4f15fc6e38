# The input 5 steps earlier
_target_: w2c.tasks.numeric.generated.RuleTask
name: prev5
rule: w2c.tasks.numeric.rules.windows.delay
params: {k: 5}
inputs: {x: [0, 99]}
outputs: [y]
length: 20
long_length: 100
sampler: null
