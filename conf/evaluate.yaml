defaults:
  - use
  - spelling@data
  - _self_

run: null # a run's folder, or its model.ckpt
input: null # a table with the target; by default the run's own test rows
output: null # a .json file for the scores
network: null # for a network of your own, its class: my_lab.MyNetwork
imports: [] # modules of your own, for their kinds of task, column and scaling

hydra:
  help:
    header: Score a model on labelled rows.
