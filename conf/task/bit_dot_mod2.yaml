# The running dot product of two bit strings, mod 2
_target_: w2c.tasks.numeric.generated.RuleTask
name: bit_dot_mod2
rule: w2c.tasks.numeric.rules.counters.dot_parity
params: {}
inputs: {a: [0, 1], b: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
