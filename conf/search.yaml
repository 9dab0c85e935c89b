# The same settings as for training, so that a later gnn-train finds this search in the cache.
defaults:
  - train
  - _self_

hydra:
  help:
    header: Search for a structure, and write it to structure.npz.
