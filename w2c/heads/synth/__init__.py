"""`synth-heads` writes a program for each attention head, by a search over rules or with a language model."""
