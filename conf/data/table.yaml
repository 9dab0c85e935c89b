defaults:
  - /spelling@_here_
  - _self_

_target_: gnn_pl.TableData
path: null # CSV, TSV, Parquet or xlsx, with a header
test_path: null
unlabelled_path: null # more rows without targets, for PSA
target: null # a column, or a list of them
task: null # classes, labels or regression; by default it follows from the target
text: [] # columns of free text
smiles: [] # columns of molecules
categorical: [] # columns to read as categories, whatever they look like
numeric: []
kinds: null # for kinds of your own: +data.kinds.KIND=[a,b]
ignore: []
group: null # a column, such as the patient, whose rows stay on one side of every split
weight: null # a column that says how much each row counts, in training and in scores
split: random # time, to validate and test on the latest rows; or scaffold, for molecules
time: null # for a split by time, the column; by default the only one of dates
max_rows: null # held in memory: all of up to 25 million cells, or else a sample of 250,000
on_disk: null # keep the word counts of text columns in a file; by default above 256 MB
cache_dir: ${cache_dir}
val_fraction: 0.1
test_fraction: 0.2
folds: null # for cross-validation: -m data.folds=5 'data.fold=range(5)'; with split=time, a backtest
fold: null
split_seed: 0
class_weights: false # true: rare classes and labels count as much as common ones
batch_size: null # null: chosen from the number of rows
