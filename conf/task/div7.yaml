# Binary long division by 7, most significant bit first
_target_: w2c.tasks.numeric.generated.RuleTask
name: div7
rule: w2c.tasks.numeric.rules.counters.long_division
params: {divisor: 7}
inputs: {x: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
