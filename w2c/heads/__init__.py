"""`synth-heads`: a program for each attention head, from a search over rules or from a language model."""
