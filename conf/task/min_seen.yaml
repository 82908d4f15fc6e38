# The running minimum
_target_: w2c.tasks.numeric.generated.RuleTask
name: min_seen
rule: w2c.tasks.numeric.rules.counters.running_min
params: {}
inputs: {x: [0, 9]}
outputs: [y]
length: 10
long_length: 50
sampler: null
