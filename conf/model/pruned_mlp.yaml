# @package _global_
defaults:
  - mlp
  - _self_

model:
  _target_: gnn_pl.PrunableMLP
  connections: null # the weights that survive: a tenth
