# The previous bit
_target_: w2c.tasks.numeric.generated.RuleTask
name: bit_shift_right
rule: w2c.tasks.numeric.rules.windows.delay
params: {k: 1}
inputs: {x: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
