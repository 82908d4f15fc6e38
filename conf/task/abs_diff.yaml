# The absolute difference of the last 2 inputs
_target_: w2c.tasks.numeric.generated.RuleTask
name: abs_diff
rule: w2c.tasks.numeric.rules.windows.absolute_difference
params: {}
inputs: {x: [-100, 99]}
outputs: [y]
length: 10
long_length: 50
sampler: null
