# Addition with carry in base 4, least significant digit first
_target_: w2c.tasks.numeric.generated.RuleTask
name: base4_addition
rule: w2c.tasks.numeric.rules.counters.addition
params: {base: 4}
inputs: {a: [0, 3], b: [0, 3]}
outputs: [y]
length: 10
long_length: 50
sampler: null
