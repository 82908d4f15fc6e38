"""`w2c verify` (`command.py`), and the comparisons, statistics and counterexample search that all commands share."""
