# 1 if the last 3 bits alternate
_target_: w2c.tasks.numeric.generated.RuleTask
name: alternating_last3
rule: w2c.tasks.numeric.rules.windows.alternating
params: {k: 3}
inputs: {x: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
