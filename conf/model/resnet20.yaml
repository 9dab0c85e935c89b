# @package _global_
defaults:
  - override /search: null
  - override /rule: bp

model:
  _target_: gnn_pl.ResNet
  blocks: 3 # residual blocks in each of the three stages
  width: 16
