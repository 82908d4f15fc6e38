# The input 4 steps earlier
_target_: w2c.tasks.numeric.generated.RuleTask
name: prev4
rule: w2c.tasks.numeric.rules.windows.delay
params: {k: 4}
inputs: {x: [0, 99]}
outputs: [y]
length: 10
long_length: 50
sampler: null
