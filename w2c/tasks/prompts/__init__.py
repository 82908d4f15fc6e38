"""Prompts that show one behaviour of a language model: from the user's file, or from a generator."""
