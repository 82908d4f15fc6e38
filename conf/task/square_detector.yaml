# 1 if the input is a perfect square
_target_: w2c.tasks.numeric.generated.RuleTask
name: square_detector
rule: w2c.tasks.numeric.rules.windows.is_square
params: {}
inputs: {x: [0, 19]}
outputs: [y]
length: 10
long_length: 50
sampler: null
