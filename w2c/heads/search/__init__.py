"""The default back end of `synth-heads`: a stepwise search over weighted rules, which needs no language model."""
