# @package _global_
# Keys and Hydra settings that every command shares.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

seed: 0
device: auto  # auto, cpu, cuda or mps
checkpoint: null  # A run directory: go on with it if it is unfinished, else extract from it again.
overwrite: false  # Replace the run that hydra.run.dir already holds.
trust: false  # Run a stored run's code even if it is no plain program and bubblewrap is missing.

hydra:
  output_subdir: null
  job:
    chdir: false
  run:
    dir: outputs/${hydra.job.name}/${now:%Y%m%d-%H%M%S-%f}
  sweep:
    dir: outputs/${hydra.job.name}/${now:%Y%m%d-%H%M%S-%f}-sweep
    subdir: ${hydra.job.num}
  help:
    template: |
      Usage: w2c ${hydra.job.name} [KEY=VALUE ...]

      Choose from a group with task=NAME (`w2c list` shows the names), and set a key with task.KEY=VALUE.
      -m runs a sweep, --cfg job prints the config, --config-dir adds your own configs, and
      hydra.run.dir=DIR chooses the run directory. --hydra-help has the rest.

      The keys and their values:

      $CONFIG
