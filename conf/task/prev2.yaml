# The input 2 steps earlier
_target_: w2c.tasks.numeric.generated.RuleTask
name: prev2
rule: w2c.tasks.numeric.rules.windows.delay
params: {k: 2}
inputs: {x: [0, 99]}
outputs: [y]
length: 10
long_length: 50
sampler: null
