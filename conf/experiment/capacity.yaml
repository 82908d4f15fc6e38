# @package _global_
# How many seeds succeed, across numbers of heads and sub-MLPs
defaults:
  - override /task: xor
  - override /model: single

model:
  polish: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.offset_heads: 0,1,2,4,8
      model.sub_mlps: 0,1,2,4
