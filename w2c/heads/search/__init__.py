"""The default back end: a stepwise search over weighted rules."""
