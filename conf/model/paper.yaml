# The Discrete Transformer paper's architecture: content heads with queries, and sub-MLPs on two columns
defaults:
  - single
  - _self_
offset_heads: 0
content_heads: 2
sub_mlps: 2
queries: true
deep_heads: true
steps: 600
polish: false
