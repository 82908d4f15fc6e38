"""The transformer that is decompiled: its architecture, loading it, running it and training one."""
