_target_: gnn_pl.ArrayData
path: null # an .npz with x and y, or an svmlight file
test_path: null
task: null # classes, labels or regression; by default it follows from y
counts: null # whether sparse values get TF-IDF; by default if all are whole numbers from 0
not_missing: [] # real targets that look like a code for a missing value, such as [-999]
on_disk: null # keep the x of an .npz in a file; by default above 256 MB
cache_dir: ${cache_dir}
val_fraction: 0.1
test_fraction: 0.2
folds: null # for cross-validation: -m data.folds=5 'data.fold=range(5)'
fold: null
split_seed: 0
class_weights: false # true: rare classes and labels count as much as common ones
batch_size: null # null: chosen from the number of rows
