# The most frequent of 4 values so far, the smallest on a tie
_target_: w2c.tasks.numeric.generated.RuleTask
name: majority4
rule: w2c.tasks.numeric.rules.counters.majority
params: {}
inputs: {x: [0, 3]}
outputs: [y]
length: 10
long_length: 50
sampler: null
