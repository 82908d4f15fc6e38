# @package _global_
# The four annealing schedules, on three tasks
defaults:
  - override /model: single

model:
  offset_heads: 6
  arity: 3
  polish: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: sum_last5,abs_diff,parity_last3
      schedule: geometric,linear,cosine,constant
