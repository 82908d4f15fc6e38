"""`replace-eval` replaces attention heads with their programs, and measures what the model loses."""
