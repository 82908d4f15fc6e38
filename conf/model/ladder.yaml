# Architecture search: Discrete Transformers of growing size, until one gives an exact program
defaults:
  - _training
  - _self_
_target_: w2c.discrete.sizes.Ladder
feedback: true  # false hides the previous outputs from every architecture.
rungs:  # The architectures, in the order in which they are tried. single.yaml explains the keys.
  - {offset_heads: 8}
  - {offset_heads: 8, feedback: true}
  - {offset_heads: 2, sub_mlps: 1, arity: 2, hidden: 16}
  - {offset_heads: 3, sub_mlps: 1, arity: 3, hidden: 16, feedback: true}
  - {offset_heads: 5, sub_mlps: 1, arity: 4, hidden: 24}
  - {offset_heads: 1, content_heads: 2, sub_mlps: 1, arity: 3, hidden: 16}
  - {sum_heads: 2, sub_mlps: 1, arity: 3, hidden: 24, position: true}
  - {sum_heads: 2, registers: 1, sub_mlps: 1, arity: 3, hidden: 16, feedback: true, position: true}
  - {offset_heads: 5, sub_mlps: 1, arity: 5, hidden: 24, feedback: true}
  - {count_heads: 5, sub_mlps: 1, arity: 5, hidden: 32}
  - {sum_heads: 1, registers: 1, floor: true, sub_mlps: 1, arity: 3, hidden: 16, position: true}
  - {offset_heads: 2, sum_heads: 1, sub_mlps: 1, arity: 2, hidden: 96, feedback: true, position: true}
  - {layers: 2, offset_heads: 4, sum_heads: 1, sub_mlps: 2, arity: 3, hidden: 12, feedback: true, position: true}
  - {offset_heads: 8, feedback: true, warm_up: true}
  - {offset_heads: 3, sub_mlps: 1, arity: 3, hidden: 16, feedback: true, warm_up: true}
  # The data decides whether these are tried, and when.
  - {smooth_units: 10}
  - {smooth_units: 8, feedback: true}
  - {smooth_units: 8, offset_heads: 2, feedback: true}
  - {states: 64}
