# @package _global_
defaults:
  - mlp_tox21
  - _self_

model:
  connections: 825922 # as many as the BSNN has
