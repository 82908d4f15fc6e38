"""From recorded runs to circuits. It sees tokens, attention and logits, but no answers and no behaviour's name."""
