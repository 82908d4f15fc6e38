# The built-in search: sums of products, steps, hinges, remainders and smooth functions; conditions; maxima; small tables
_target_: w2c.symreg.search.BuiltinSearch
max_terms: 4  # Nonlinear terms in a sum.
max_depth: 2  # Nested conditions.
lookups: true  # Allow a small lookup table where no formula fits.
functions: true  # Try sin, cos, exp and log of real columns where nothing else fits.
