# NOT of a bit
_target_: w2c.tasks.numeric.generated.RuleTask
name: bit_not
rule: w2c.tasks.numeric.rules.windows.bit_not
params: {}
inputs: {x: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
