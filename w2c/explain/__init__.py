"""`w2c explain`: one behaviour of a language model, as a program that predicts the effects of activation patching.

`command.py` lists the stages. Throughout the package:

- A *slot* is a position whose word decides the answer, and a *variation* is a prompt with other words in its slots.
- A *trial* is a prompt, a variation of it, and the heads that are patched from the variation's run into the prompt's.
- The *candidates* are the next tokens whose logits are compared: the answers and their *rivals*, the wrong answers.
- The *response* is the change in their centred logits when the variation replaces the prompt.
- `fitting` and `choosing` are the training and validation splits, and `swaps` are the metrics of activation patching.
"""
