# The running sum, mod 3
_target_: w2c.tasks.numeric.generated.RuleTask
name: add_mod3
rule: w2c.tasks.numeric.rules.counters.running_sum_mod
params: {k: 3}
inputs: {x: [0, 2]}
outputs: [y]
length: 10
long_length: 50
sampler: null
