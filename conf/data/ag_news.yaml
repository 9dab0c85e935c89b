_target_: gnn_pl.TextData
name: ag_news
words: 10000
extra: null # pairs of words and rarer words: 40,000, or none with fewer words
labels: null # use only this many labels; the other documents are unlabelled
on_disk: null # keep the word counts in a file; by default above 256 MB
cache_dir: ${cache_dir}
val_fraction: 0.05
split_seed: 0
batch_size: 128
