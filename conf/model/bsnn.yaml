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
  start: null # the backbone's initialisation: mean for text, and otherwise random, as in the paper
  compiled: true
  leak: null # the negative slope of the leaky ReLU in narrow layers: 0.1
