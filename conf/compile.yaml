defaults:
  - common
  - _self_
  - task: null
  - optional experiment: null

program: ???  # A D-RASP file, or a run directory that holds one.
base: null  # A run of explain. program is then an edit of its program, to write into a copy of its model.
# With base, the task is a text: a quarter of its documents tune the edit, and the others measure its cost.
task: null  # The inputs to measure on. null takes those of the program's run, or else any tokens.
dtype: auto  # float32 or float64. auto takes float32 unless a prediction would come too close to changing.
test_sequences: 1000
