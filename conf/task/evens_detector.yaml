# 1 if the input is even
_target_: w2c.tasks.numeric.generated.RuleTask
name: evens_detector
rule: w2c.tasks.numeric.rules.windows.is_even
params: {}
inputs: {x: [0, 9]}
outputs: [y]
length: 10
long_length: 50
sampler: null
