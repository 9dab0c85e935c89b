defaults:
  - use
  - spelling@data
  - _self_

run: null # a run's folder, or its model.ckpt
input: null # a table with the columns that the model uses
output: null # .csv, .tsv or .parquet
keep: [] # columns to carry through, besides the identifiers
network: null # for a network of your own, its class: my_lab.MyNetwork
imports: [] # modules of your own, for their kinds of task, column and scaling

hydra:
  help:
    header: Write a row of predictions for each row of a table.
