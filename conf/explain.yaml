defaults:
  - common
  - model: gpt2
  - task: ioi
  - _self_
  - optional experiment: null

program: null  # A program of your own to score, such as an edited program.py. null searches for one.
prompts:  # The most of each kind.
  _target_: w2c.explain.settings.PromptCounts
  fit: 160
  choose: 48
  test: 100
  hold_out: []  # Groups of the prompts file to test on alone. With none, training and test prompts cover every group.
  several_tokens: true  # Use answers and slot words of several tokens.
size:
  _target_: w2c.explain.settings.SizeLimits
  heads: 20
  rules: 50  # Terms of attention scores and of the output, together.
  neurons: 25  # MLP neurons, beside the rules. 0 skips the search for them.
  slack: 0.015  # How much correlation a shorter program may give up, on the prompts for choosing.
