"""A model as a circuit: translation, the forward pass, exact rewrites, and fitting its numbers to the model."""
