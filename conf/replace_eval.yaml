defaults:
  - common
  - model: from_programs
  - task: bundled_text
  - _self_
  - optional experiment: null

programs: ???  # A synth-heads run, or a folder of files such as L4H11.py.
heads: null  # All that have a program, or some, as in [L4H11,L5H5].
order: damage  # Which heads are replaced first: damage (least added loss), iou (best) or random.
fractions: null  # Shares of those heads. null is [0.1,0.25,0.5,0.75,1], or [1] if heads are named.
baselines: [text_blind, uniform, first_token, removed]  # Each in the same order, and in its own order of damage.
documents:
  _target_: w2c.heads.replace.documents.DocumentCounts
  test: 100
  baselines: null  # null scores the baselines on every test document, and a number on only that many.
  calibration: 64  # For IoU, the orders and the text-blind mean.
  damage_tokens: 256  # Each head is replaced alone on this much of the calibration text.
questions: null  # Any of [hellaswag,piqa,sciq,arc_easy,social_i_qa,copa].
questions_dir: null  # A folder with NAME.jsonl for each; null reads the Hub.
question_count: 200
question_fractions: null  # null is [0.25,0.4,0.6], or [1] if heads are named. 0 is always scored.
program_seconds: 20  # The time limit for one call of a program.
