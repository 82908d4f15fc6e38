"""`explain`: one behaviour of a language model, as a program that predicts what swapping its heads does."""
