# @package _global_
defaults:
  - override /search: null
  - override /rule: bp

model:
  _target_: gnn_pl.networks.baselines.MLP
  hidden: [500, 300]
  dropout: 0.0
optimizer:
  lr: 0.003
