# Prune by trained gates with optimal ablation, as in arXiv 2602.08857
_target_: w2c.decompile.backends.Gates
round_steps: 40
refit_steps: 30
penalty: 1.0e-4  # What each open gate adds to the loss in a stage's first round.
penalty_growth: 3.0
rounds: 8  # The most rounds in each stage of pruning.
