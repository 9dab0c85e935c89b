_target_: gnn_pl.Toy
val_fraction: 0.1
test_fraction: 0.2
split_seed: 0
batch_size: 64
