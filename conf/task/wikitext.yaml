# Paragraphs of WikiText-2 (Merity et al., 2016), from the Hub
_target_: w2c.tasks.text.HubText
dataset: Salesforce/wikitext
subset: wikitext-2-raw-v1
split: test
rows: 5000
max_tokens: 64  # Each document is read up to here.
min_characters: 200  # Shorter documents are skipped.
