# @package _global_
# The loss falls before the choices harden: one population, with its curves in report.html
defaults:
  - override /task: abs_diff
  - override /model: single

model:
  steps: 1000
  polish: false
