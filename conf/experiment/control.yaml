# @package _global_
# The maximum, computed by a sub-MLP or copied by attention, as sub-MLPs are removed or masked
defaults:
  - override /task: max_last2
  - override /model: single

model:
  offset_heads: 1
  content_heads: 1
  steps: 600

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.sub_mlps: 1,0
      model.forbid: "[],['mlp->output'],['input->content']"
