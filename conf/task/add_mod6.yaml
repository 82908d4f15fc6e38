# The running sum, mod 6
_target_: w2c.tasks.numeric.generated.RuleTask
name: add_mod6
rule: w2c.tasks.numeric.rules.counters.running_sum_mod
params: {k: 6}
inputs: {x: [0, 5]}
outputs: [y]
length: 10
long_length: 50
sampler: null
