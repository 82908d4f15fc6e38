# The sum of the last 5 inputs
_target_: w2c.tasks.numeric.generated.RuleTask
name: sum_last5
rule: w2c.tasks.numeric.rules.windows.window_sum
params: {k: 5}
inputs: {x: [0, 99]}
outputs: [y]
length: 20
long_length: 100
sampler: null
