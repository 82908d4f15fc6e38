"""The search for a circuit. Start at `front.py`. It sees tokens, attention and logits, but never the answers."""
