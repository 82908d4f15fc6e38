# Only the Discrete Transformer paper's parts, with no local search; tries several sizes and sees its previous outputs
defaults:
  - _training
  - _self_
_target_: w2c.discrete.sizes.PaperLadder
seeds: 8
steps: 600
polish: false
feedback: true  # false hides the previous outputs from every architecture.
rungs:  # One ladder for all tasks, tried in this order until a program is exact. single.yaml explains the keys.
  - {offset_heads: 8}
  - {offset_heads: 8, feedback: true}
  - {offset_heads: 2, sub_mlps: 1, hidden: 16}
  - {offset_heads: 2, sub_mlps: 2, hidden: 24, feedback: true}
  - {sub_mlps: 1, hidden: 96}
  - {layers: 2, offset_heads: 4, sub_mlps: 3, feedback: true}
  - {content_heads: 2, queries: true}
  - {layers: 4, offset_heads: 8, sub_mlps: 8, feedback: true}

# A key below that is not null holds for every architecture, as in model.hidden=32.
layers: null
offset_heads: null
content_heads: null
sub_mlps: null
hidden: null
queries: null
deep_heads: null
warm_up: null
arity: 2
# The paper has none of these.
sum_heads: 0
count_heads: 0
registers: 0
floor: false
position: false
smooth_units: 0
states: 0
