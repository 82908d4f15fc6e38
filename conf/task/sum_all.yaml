# The running sum
_target_: w2c.tasks.numeric.generated.RuleTask
name: sum_all
rule: w2c.tasks.numeric.rules.counters.running_sum
params: {}
inputs: {x: [0, 99]}
outputs: [y]
length: 10
long_length: 50
sampler: null
