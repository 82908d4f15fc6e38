# 1 if the bits so far are a palindrome
_target_: w2c.tasks.numeric.generated.RuleTask
name: bit_palindrome
rule: w2c.tasks.numeric.rules.counters.is_palindrome
params: {}
inputs: {x: [0, 1]}
outputs: [y]
length: 10
long_length: null
sampler: w2c.tasks.numeric.rules.counters.draw_palindromes
