# Addition with carry in base 7, least significant digit first
_target_: w2c.tasks.numeric.generated.RuleTask
name: base7_addition
rule: w2c.tasks.numeric.rules.counters.addition
params: {base: 7}
inputs: {a: [0, 6], b: [0, 6]}
outputs: [y]
length: 10
long_length: 50
sampler: null
