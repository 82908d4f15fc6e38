# Short model-written passages that come with w2c
_target_: w2c.tasks.text.BundledText
max_tokens: 64  # Each document is read up to here.
min_characters: 1  # Shorter documents are skipped.
