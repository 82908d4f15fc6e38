"""The expressions of `train-discrete` programs: their tree, operators, algebra and printer. They need only numpy."""
