defaults:
  - common
  - task: xor
  - model: ladder
  - schedule: geometric
  - backend: builtin
  - _self_
  - experiment: null
