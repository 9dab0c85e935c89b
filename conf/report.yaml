defaults:
  - use
  - _self_

runs: null # a sweep's folder, or a list of folders
output: null # the folder for the tables and plots; by default the first of runs
metrics: [] # keys of metrics.json; by default the task's score, clean and under noise

hydra:
  help:
    header: Summarise a sweep as means over seeds, paired differences and plots.
