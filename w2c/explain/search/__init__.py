"""The search for a circuit, which starts in `front`. It sees tokens, attention and logits, but never the answers."""
