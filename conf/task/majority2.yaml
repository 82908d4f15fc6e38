# The most frequent of 2 values so far, the smallest on a tie
_target_: w2c.tasks.numeric.generated.RuleTask
name: majority2
rule: w2c.tasks.numeric.rules.counters.majority
params: {}
inputs: {x: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
