"""The public import paths of the settings of `replace-eval`, whose code is in `w2c.heads.replace`."""
