_target_: gnn_pl.TextData
name: dbpedia
words: 10000
val_fraction: 0.05
split_seed: 0
batch_size: 128
