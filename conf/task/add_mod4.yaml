# The running sum, mod 4
_target_: w2c.tasks.numeric.generated.RuleTask
name: add_mod4
rule: w2c.tasks.numeric.rules.counters.running_sum_mod
params: {k: 4}
inputs: {x: [0, 3]}
outputs: [y]
length: 10
long_length: 50
sampler: null
