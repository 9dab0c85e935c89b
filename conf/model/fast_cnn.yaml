# @package _global_
defaults:
  - override /search: null
  - override /rule: bp

model:
  _target_: gnn_pl.FastCNN
  channels: [32, 64, 128] # the feature maps in each stage
