# Prune by ablating what costs least, and refitting
_target_: w2c.decompile.backends.Greedy
refit_steps: 30
max_rise: 0.05  # Of divergence plus mismatch, in one round and before its refit.
retries: 4  # Single cuts that get a refit each when a round finds nothing cheap.
