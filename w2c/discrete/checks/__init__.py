"""The checks that `verify` makes of a `train-discrete` run."""
