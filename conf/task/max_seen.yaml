# The running maximum
_target_: w2c.tasks.numeric.generated.RuleTask
name: max_seen
rule: w2c.tasks.numeric.rules.counters.running_max
params: {}
inputs: {x: [0, 99]}
outputs: [y]
length: 10
long_length: 50
sampler: null
