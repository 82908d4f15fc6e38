"""Making a circuit smaller while it still matches the model."""
