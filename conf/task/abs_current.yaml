# The absolute value of the input
_target_: w2c.tasks.numeric.generated.RuleTask
name: abs_current
rule: w2c.tasks.numeric.rules.windows.absolute
params: {}
inputs: {x: [-100, 99]}
outputs: [y]
length: 10
long_length: 50
sampler: null
