"""Fits weighted rules to rows of an attention matrix. Start at `stepwise.search_rules`."""
