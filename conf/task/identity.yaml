# The input itself
_target_: w2c.tasks.numeric.generated.RuleTask
name: identity
rule: w2c.tasks.numeric.rules.windows.delay
params: {k: 0}
inputs: {x: [0, 99]}
outputs: [y]
length: 10
long_length: 50
sampler: null
