defaults:
  - common
  - model: gpt2
  - task: bundled_text
  - backend: search
  - _self_
  - optional experiment: null

heads: null  # All of them, or some, as in [L4H11,L5H5].
tune: false  # After the search, tune the rules' weights on the model's predictions, with the heads replaced.
tune_steps: 160  # Each step of tuning reads 256 tokens.
documents:  # The most training (fit), validation (choose) and test documents. A smaller text is split 50:15:35.
  _target_: w2c.heads.synth.documents.DocumentCounts
  fit: 128
  choose: 32
  test: 100
  long: 16  # This many of the training and of the test documents are also read to long_tokens.
  long_tokens: 256
