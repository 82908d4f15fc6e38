# Prune by ablating what costs least, and refitting
_target_: w2c.decompile.backends.Greedy
refit_steps: 30
max_rise: 0.05  # How much one round may add to divergence plus mismatch, before its refit.
retries: 4  # When a round finds nothing cheap, this many single edges are tried with a refit each.
