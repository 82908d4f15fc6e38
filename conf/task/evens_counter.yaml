# The number of even inputs so far
_target_: w2c.tasks.numeric.generated.RuleTask
name: evens_counter
rule: w2c.tasks.numeric.rules.counters.count_evens
params: {}
inputs: {x: [0, 9]}
outputs: [y]
length: 10
long_length: 50
sampler: null
