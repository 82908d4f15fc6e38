# The language with even numbers of 0s and of 1s.
_target_: w2c.tasks.tokens.generated.BuiltinTask
name: tomita5
max_length: 150  # Programs are fitted and tested on inputs up to this size.
random_offsets: true  # false starts every input at position 0.
