"""Fitting methods that several commands share: Pareto fronts, nonlinear least squares and attention rules."""
