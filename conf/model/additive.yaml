# @package _global_
defaults:
  - override /search: interactions
  - override /rule: bp

model:
  _target_: gnn_pl.AdditiveNetwork
  width: 24 # the neurons in each of a term's two layers
  values: 4 # how many numbers each column becomes
