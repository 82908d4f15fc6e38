# The step number, mod 2; the input is ignored
_target_: w2c.tasks.numeric.generated.RuleTask
name: parity_index
rule: w2c.tasks.numeric.rules.counters.index_parity
params: {}
inputs: {x: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
