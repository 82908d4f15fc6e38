"""Fitting weighted rules to rows of attention: the terms, their weights, and the stepwise choice among them."""
