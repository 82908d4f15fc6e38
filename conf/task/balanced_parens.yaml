# 1 if the brackets so far are balanced (0 opens, 1 closes)
_target_: w2c.tasks.numeric.generated.RuleTask
name: balanced_parens
rule: w2c.tasks.numeric.rules.counters.balanced
params: {}
inputs: {x: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
