# The sum of the last 4 inputs
_target_: w2c.tasks.numeric.generated.RuleTask
name: sum_last4
rule: w2c.tasks.numeric.rules.windows.window_sum
params: {k: 4}
inputs: {x: [0, 99]}
outputs: [y]
length: 10
long_length: 50
sampler: null
