"""Hugging Face language models: loading, tokenising, capturing attention, and swapping programs in for it."""
