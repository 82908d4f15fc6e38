"""Tasks over token sequences: the 24 built-in ones, and the user's own file."""
