# 1 if the input equals the previous one
_target_: w2c.tasks.numeric.generated.RuleTask
name: equals_previous
rule: w2c.tasks.numeric.rules.windows.equals_previous
params: {}
inputs: {x: [0, 7]}
outputs: [y]
length: 10
long_length: 50
sampler: null
