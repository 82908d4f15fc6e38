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
baselines: [text_blind, uniform, first_token, removed]
documents:  # null takes the first number in its comment, or the second for a heavy job such as all of GPT-2.
  _target_: w2c.heads.replace.workload.SuitedCounts
  test: null  # 100 or 40.
  baselines: null  # 24 or 8. The baselines are scored on this many of the test documents.
  calibration: null  # 64 or 32. For IoU, the order and the text-blind mean.
  damage_tokens: null  # 256 or 64. Each head is replaced alone on this much of the calibration text.
questions: null  # Any of [hellaswag,piqa,sciq,arc_easy,social_i_qa,copa].
questions_dir: null  # A folder with NAME.jsonl for each; null reads the Hub.
question_count: 200
question_fractions: null  # null is [0.25,0.4], or [1] if heads are named. 0 is always scored.
program_seconds: 20  # The time limit for one call of a program.
