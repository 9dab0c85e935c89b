defaults:
  - use
  - spelling@data
  - _self_

run: null # a run's folder, or its model.ckpt
input: null # a table with the columns that the model uses
output: null # .csv, .tsv or .parquet
keep: [] # columns to carry through, besides the identifiers

hydra:
  help:
    header: Write a row of predictions for each row of a table.
