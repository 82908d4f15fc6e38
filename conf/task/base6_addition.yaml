# Addition with carry in base 6, least significant digit first
_target_: w2c.tasks.numeric.generated.RuleTask
name: base6_addition
rule: w2c.tasks.numeric.rules.counters.addition
params: {base: 6}
inputs: {a: [0, 5], b: [0, 5]}
outputs: [y]
length: 10
long_length: 50
sampler: null
