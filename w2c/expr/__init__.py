"""The expressions of `train-discrete` programs: their tree, operators, algebra and printers. They need only numpy."""
