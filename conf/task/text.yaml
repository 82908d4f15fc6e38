# Your own text: a document a line, documents between <|endoftext|> lines, or JSONL
_target_: w2c.tasks.text.TextFile
path: ???
max_tokens: 64  # Each document is read up to here.
min_characters: 1  # Shorter documents are skipped.
