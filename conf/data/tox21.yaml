_target_: gnn_pl.Tox21
target: null # one assay, such as NR.AhR; by default all 12
min_share: 0.02 # the share of the training compounds that must have a fragment
cache_dir: ${cache_dir}
val_fraction: 0.05
split_seed: 0
batch_size: 128
