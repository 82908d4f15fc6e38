# AND of two bits
_target_: w2c.tasks.numeric.generated.RuleTask
name: bit_and
rule: w2c.tasks.numeric.rules.windows.bit_and
params: {}
inputs: {a: [0, 1], b: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
