_target_: gnn_pl.Tox21DeepTox
target: null # one assay, such as NR.AhR; by default all 12
min_share: 0.05 # of the training compounds, that a fragment must be in
val_fraction: 0.05
split_seed: 0
batch_size: 128
