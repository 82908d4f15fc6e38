"""`replace-eval`: programs stand in for attention heads, and the loss of the model is measured."""
