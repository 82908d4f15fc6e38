# One Discrete Transformer architecture, which you size yourself
defaults:
  - _training
  - _self_
_target_: w2c.discrete.sizes.OneSize
layers: 1
offset_heads: 2
content_heads: 0
sum_heads: 0
count_heads: 0
registers: 0
floor: false  # The registers are counters that never fall below 0.
sub_mlps: 1
arity: 2  # k, the columns that a sub-MLP picks.
hidden: 8
feedback: false  # The previous outputs are columns.
position: false  # The step's number is a column.
queries: false  # Content heads pick a query column too.
deep_heads: false  # Later layers have heads too.
smooth_units: 0  # How many each output has. Needs sub_mlps=0.
states: 0  # The most states that a state head may have. Needs sub_mlps=0 and offset_heads=0.
warm_up: false  # Leave each series' first steps out of the loss.
