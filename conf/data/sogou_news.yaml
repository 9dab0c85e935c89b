_target_: gnn_pl.TextData
name: sogou_news
words: 10000
on_disk: null # keep the word counts in a file; by default above 256 MB
cache_dir: ${cache_dir}
val_fraction: 0.05
split_seed: 0
batch_size: 128
