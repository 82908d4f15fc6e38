"""Fits weighted rules to rows of an attention matrix. Start at `stepwise.search_rules`.

A *condition* is a function of query and key, a *term* is a product of conditions, and a *rule* is a weighted term.
"""
