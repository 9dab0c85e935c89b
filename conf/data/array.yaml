_target_: gnn_pl.data.array.ArrayData
path: null # an .npz with x and y, or an svmlight file
test_path: null
task: null # classes, labels or regression; by default it follows from y
val_fraction: 0.1
test_fraction: 0.2
split_seed: 0
batch_size: 128
