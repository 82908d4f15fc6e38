# Your own token sequences, from a JSONL file.
_target_: w2c.tasks.tokens.sequences.SequencesTask
path: ???
decision: null  # argmax, multilabel or real. By default multilabel if the targets are lists, and real for one output.
vocab: null  # A name for each token id.
special: null  # Ids or names of markers such as <bos>; by default the config's, and those that every sequence has once.
encoding: null  # Such as cp1251. UTF-8, UTF-16, UTF-32 and Windows-1252 need not be named.
