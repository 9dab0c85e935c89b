# @package _global_
defaults:
  - mlp
  - _self_

model:
  _target_: gnn_pl.PrunableMLP
  connections: null # how many weights pruning keeps; by default a tenth
