_target_: gnn_pl.Tox21DeepTox
target: null # one assay, such as NR.AhR; by default all 12
min_share: 0.05 # the share of the training compounds that must have a fragment
val_fraction: 0.05
split_seed: 0
batch_size: 128
