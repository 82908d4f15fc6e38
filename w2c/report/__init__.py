"""Plots, pages and tables, made from run directories alone."""
