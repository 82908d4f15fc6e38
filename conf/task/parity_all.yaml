# The parity of the bits so far
_target_: w2c.tasks.numeric.generated.RuleTask
name: parity_all
rule: w2c.tasks.numeric.rules.counters.running_sum_mod
params: {k: 2}
inputs: {x: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
