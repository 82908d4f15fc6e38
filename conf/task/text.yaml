# Your own text: a document a line, documents between <|endoftext|> lines, or JSONL
_target_: w2c.tasks.text.TextFile
path: ???  # A list such as [a.txt,b.txt] mixes several files in equal shares.
max_tokens: 64  # Each document is read up to here.
min_characters: 1  # Shorter documents are skipped.
encoding: null  # Such as cp1251. UTF-8, UTF-16, UTF-32 and Windows-1252 need not be named.
