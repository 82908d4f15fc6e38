# The running sum, mod 5
_target_: w2c.tasks.numeric.generated.RuleTask
name: add_mod5
rule: w2c.tasks.numeric.rules.counters.running_sum_mod
params: {k: 5}
inputs: {x: [0, 4]}
outputs: [y]
length: 10
long_length: 50
sampler: null
