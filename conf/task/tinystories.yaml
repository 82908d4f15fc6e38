# TinyStories (Eldan and Li, 2023), from the Hub
_target_: w2c.tasks.text.HubText
dataset: roneneldan/TinyStories
subset: null
split: validation
rows: 5000
max_tokens: 64  # Each document is read up to here.
min_characters: 1  # Shorter documents are skipped.
