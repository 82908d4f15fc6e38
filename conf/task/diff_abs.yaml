# The difference of the last 2 absolute values
_target_: w2c.tasks.numeric.generated.RuleTask
name: diff_abs
rule: w2c.tasks.numeric.rules.windows.difference_of_absolutes
params: {}
inputs: {x: [-100, 99]}
outputs: [y]
length: 10
long_length: 50
sampler: null
