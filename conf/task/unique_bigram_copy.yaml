# Copy a string in which no pair of neighbours repeats.
_target_: w2c.tasks.tokens.generated.BuiltinTask
name: unique_bigram_copy
max_length: 150  # Programs are fitted and tested on inputs up to this size.
random_offsets: true  # false starts every input at position 0.
