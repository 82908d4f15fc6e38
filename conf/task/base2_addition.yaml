# Addition with carry in base 2, least significant digit first
_target_: w2c.tasks.numeric.generated.RuleTask
name: base2_addition
rule: w2c.tasks.numeric.rules.counters.addition
params: {base: 2}
inputs: {a: [0, 1], b: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
