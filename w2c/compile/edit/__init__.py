"""`w2c compile base=`: writes an edit of a circuit program into a copy of the language model that it explains."""
