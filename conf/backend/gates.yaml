# Prune by trained gates with optimal ablation, as in the paper
_target_: w2c.decompile.backends.Gates
round_steps: 40
refit_steps: 30
penalty: 1.0e-4  # For each open gate, in a stage's first round.
penalty_growth: 3.0
rounds: 8  # In each stage.
