# The running sum, mod 8
_target_: w2c.tasks.numeric.generated.RuleTask
name: add_mod8
rule: w2c.tasks.numeric.rules.counters.running_sum_mod
params: {k: 8}
inputs: {x: [0, 7]}
outputs: [y]
length: 10
long_length: 50
sampler: null
