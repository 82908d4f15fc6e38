# Your own prompts and their answers, from JSONL, JSON or CSV
_target_: w2c.tasks.prompts.file.PromptFile
path: ???
encoding: null  # Such as cp1251. UTF-8, UTF-16, UTF-32 and Windows-1252 need no naming.
