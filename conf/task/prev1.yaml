# The input 1 step earlier
_target_: w2c.tasks.numeric.generated.RuleTask
name: prev1
rule: w2c.tasks.numeric.rules.windows.delay
params: {k: 1}
inputs: {x: [0, 99]}
outputs: [y]
length: 10
long_length: 50
sampler: null
