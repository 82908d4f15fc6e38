"""Programs for attention heads: `synth/` writes them, and `replace/` measures the model with them in place."""
