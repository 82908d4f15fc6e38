"""Hugging Face language models: loading, tokenising, capturing attention, and replacing it with programs."""
