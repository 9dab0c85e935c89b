defaults:
  - use
  - spelling@data
  - _self_

run: null # a run's folder, or its model.ckpt
input: null # a table with the columns that the model uses, or a folder of images
output: null # .csv, .tsv or .parquet
keep: [] # columns to carry through, besides the identifiers
threshold: null # a probability, or a goal: f1, recall:0.8, precision:0.9, costs:5:1
positive: null # the class that the threshold is for; of two, a yes or the rarer
interval: null # such as 0.9, for lower and upper, or for sets of classes
explain: null # how many reasons to give for each row
terms: false # for an additive network, add each term of its sum
network: null # for a network of your own, its class: my_lab.MyNetwork
imports: [] # your own modules that define a task, a column, a scaling or a method

hydra:
  help:
    header: Write a row of predictions for each row of a table.
