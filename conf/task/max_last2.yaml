# The larger of the last 2 inputs
_target_: w2c.tasks.numeric.generated.RuleTask
name: max_last2
rule: w2c.tasks.numeric.rules.windows.window_max
params: {k: 2}
inputs: {x: [0, 99]}
outputs: [y]
length: 10
long_length: 50
sampler: null
