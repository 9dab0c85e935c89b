# @package _global_
defaults:
  - override /search: null
  - override /rule: bp

model:
  _target_: gnn_pl.MLP
  hidden: [500, 300]
  width: null # with depth and shape, takes the place of hidden
  depth: 1
  shape: rectangle # or cone
  dropout: 0.0
