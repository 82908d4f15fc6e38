# XOR of the last 2 bits (another name for parity_last2)
_target_: w2c.tasks.numeric.generated.RuleTask
name: xor
rule: w2c.tasks.numeric.rules.windows.window_parity
params: {k: 2}
inputs: {x: [0, 1]}
outputs: [y]
length: 10
long_length: 50
sampler: null
