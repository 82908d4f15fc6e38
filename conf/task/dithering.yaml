# 1 whenever the running sum passes a multiple of 15
_target_: w2c.tasks.numeric.generated.RuleTask
name: dithering
rule: w2c.tasks.numeric.rules.counters.dithering
params: {step: 15}
inputs: {x: [0, 15]}
outputs: [y]
length: 10
long_length: 50
sampler: null
