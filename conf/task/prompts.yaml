# Your own prompts and their answers, from JSONL, JSON, CSV, TSV, xlsx or Parquet
_target_: w2c.tasks.prompts.file.PromptFile
path: ???
encoding: null  # Such as cp1251. UTF-8, UTF-16, UTF-32 and Windows-1252 need no naming.
fields:  # The column that holds each field, where it has another name. Dots lead into nested values: patch.text
  prompt: null
  counterfactual: null
  answer: null
  wrong: null
  answer_id: null
  wrong_id: null
  group: null
ignore_unread: false  # Make missing counterfactuals and rivals, although the file has columns that are not read.
first_pair_only: false  # Keep only the first of the rows that share a prompt.
