defaults:
  - common
  - task: unique_copy
  - model: small_gpt2
  - backend: greedy
  - _self_
  - optional experiment: null

program: null  # D-RASP of your own to score, such as an edited program.py. null searches for one.
output_position: null  # Score only one of each sequence's outputs: 0 is the first, and -1 the last. null scores all.
min_match: 0.9  # The share of sequences on which the program must agree with the model. Higher gives longer programs.
min_swap_agreement: null  # The agreement wanted under activation patching. null takes 0.8 if that costs few lines.
max_minutes: 10  # After this much searching, the run ends with its best program so far.
finetune_steps: 800  # The most fine-tuning that may make up for linear norms. Naming refits matrices even at 0.
fit_sequences: 1536  # The training split, on which the program's numbers are fitted.
validation_sequences: 450
test_sequences: 1002
