"""Experiments on the model: which prompts, which variations of them, which heads, and what patching those does."""
