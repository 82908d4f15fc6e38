# The running sum, mod 7
_target_: w2c.tasks.numeric.generated.RuleTask
name: add_mod7
rule: w2c.tasks.numeric.rules.counters.running_sum_mod
params: {k: 7}
inputs: {x: [0, 6]}
outputs: [y]
length: 10
long_length: 50
sampler: null
