"""The back end of Hayes, Li and Andreas (2026): a language model writes and refines the programs."""
