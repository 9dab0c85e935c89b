# @package _global_
defaults:
  - override /search: null
  - override /rule: bp

model:
  _target_: gnn_pl.CNN
  channels: [6, 16]
  hidden: [120, 84]
  dropout: 0.0
