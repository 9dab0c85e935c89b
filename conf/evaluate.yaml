defaults:
  - use
  - spelling@data
  - _self_

run: null # a run's folder, or its model.ckpt
input: null # a table with the target; by default the run's own test rows
output: null # a .json file for the scores
threshold: null # a probability, or a goal: f1, recall:0.8, precision:0.9, costs:5:1
positive: null # the class that the threshold is for; of two, a yes or the rarer
interval: null # such as 0.9, for its coverage
by: null # a column of the table, for each of its groups' scores
network: null # for a network of your own, its class: my_lab.MyNetwork
imports: [] # your own modules that define a task, a column, a scaling or a method

hydra:
  help:
    header: Score a model on labelled rows.
