# The input minus the previous input
_target_: w2c.tasks.numeric.generated.RuleTask
name: diff_last2
rule: w2c.tasks.numeric.rules.windows.difference
params: {}
inputs: {x: [-100, 99]}
outputs: [y]
length: 10
long_length: 50
sampler: null
