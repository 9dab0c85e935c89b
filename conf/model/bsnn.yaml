# @package _global_
defaults:
  - override /search: psa
  - override /rule: bp

model:
  _target_: gnn_pl.BSNN
  head_width: 100 # 0: the heads give the outputs directly
  dropout: 0.5
  skip_paths: true # false: the backbone only
  dense_backbone: false # true: the same widths, fully connected
  start: null # of the backbone: mean for text, and otherwise random, as in the paper
  compiled: true
  leak: null # the slope below 0 in layers of few units, so that none can die: 0.1
