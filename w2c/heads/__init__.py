"""Programs for attention heads: `synth/` writes them, and `replace/` measures the model with them in place.

The method is that of Hayes, Li and Andreas (arXiv 2606.19317). `fitting` and `choosing` are the training and validation
documents, and a *text-blind* baseline is a head's mean attention by position.
"""
