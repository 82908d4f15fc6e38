"""Small transformers, which are decompiled: their description, their importers and their reference forward pass."""
