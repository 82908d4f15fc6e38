# The number of zeros so far, mod 2
_target_: w2c.tasks.numeric.generated.RuleTask
name: parity_zeros
rule: w2c.tasks.numeric.rules.counters.zeros_parity
params: {}
inputs: {x: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
