# The sum of the last 6 inputs
_target_: w2c.tasks.numeric.generated.RuleTask
name: sum_last6
rule: w2c.tasks.numeric.rules.windows.window_sum
params: {k: 6}
inputs: {x: [0, 99]}
outputs: [y]
length: 20
long_length: 100
sampler: null
