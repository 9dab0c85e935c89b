# @package _global_
defaults:
  - override /search: interactions
  - override /rule: bp

model:
  _target_: gnn_pl.AdditiveNetwork
  width: 24 # the neurons in each of a term's two layers
  values: 4 # how many numbers each column becomes
  monotone: null # columns with which the prediction may only rise or fall: {income:-1,debt:1}
  positive: null # of two classes, the one that monotone refers to; by default a yes, or else the rarer
