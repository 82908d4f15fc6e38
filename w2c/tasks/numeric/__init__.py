"""Tasks that map sequences of numbers to sequences of numbers, for `train-discrete`."""
