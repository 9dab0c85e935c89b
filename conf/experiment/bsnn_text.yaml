# @package _global_
# The BSNN paper's Tables 4, 5 and 7, on one of its text sets. It needs the embeddings extra.
defaults:
  - override /data: ag_news

interpret:
  score: true
report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      contender: bsnn,shuffled_bsnn,backbone_only,mlp,pruned_mlp
