# The most frequent of 3 values so far, the smallest on a tie
_target_: w2c.tasks.numeric.generated.RuleTask
name: majority3
rule: w2c.tasks.numeric.rules.counters.majority
params: {}
inputs: {x: [0, 2]}
outputs: [y]
length: 10
long_length: 50
sampler: null
