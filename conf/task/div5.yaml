# Binary long division by 5, most significant bit first
_target_: w2c.tasks.numeric.generated.RuleTask
name: div5
rule: w2c.tasks.numeric.rules.counters.long_division
params: {divisor: 5}
inputs: {x: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
