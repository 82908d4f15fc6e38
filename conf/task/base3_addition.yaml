# Addition with carry in base 3, least significant digit first
_target_: w2c.tasks.numeric.generated.RuleTask
name: base3_addition
rule: w2c.tasks.numeric.rules.counters.addition
params: {base: 3}
inputs: {a: [0, 2], b: [0, 2]}
outputs: [y]
length: 10
long_length: 50
sampler: null
