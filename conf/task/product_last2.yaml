# The product of the last 2 real inputs
_target_: w2c.tasks.numeric.generated.RuleTask
name: product_last2
rule: w2c.tasks.numeric.rules.windows.product_with_previous
params: {}
inputs: {x: [-1.0, 1.0]}
outputs: [y]
length: 10
long_length: 50
sampler: null
