defaults:
  - common
  - task: unique_copy
  - model: small_gpt2
  - backend: greedy
  - _self_
  - optional experiment: null

min_match: 0.9  # The share of sequences on which the program must agree with the model. Higher gives longer programs.
min_swap_agreement: null  # How alike the two must react to swapped heads. null takes 0.8 where that costs few lines.
max_minutes: 10  # Of searching, after which the run ends with its best so far.
finetune_steps: 800  # At most, and only if gains cannot make up for linear norms. Naming refits matrices even at 0.
fit_sequences: 1536
validation_sequences: 450
test_sequences: 1002
