# @package _global_
defaults:
  - mlp
  - _self_

model:
  _target_: gnn_pl.networks.pruned.PrunableMLP
  connections: null # the weights that survive: a tenth
