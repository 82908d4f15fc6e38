# Addition with carry in base 5, least significant digit first
_target_: w2c.tasks.numeric.generated.RuleTask
name: base5_addition
rule: w2c.tasks.numeric.rules.counters.addition
params: {base: 5}
inputs: {a: [0, 4], b: [0, 4]}
outputs: [y]
length: 10
long_length: 50
sampler: null
