"""The expression tree, its table of operators and its printers. Needs numpy only."""
