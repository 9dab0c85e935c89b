# @package _global_
defaults:
  - mlp_tox21
  - _self_

model:
  connections: 948193 # as many as the BSNN has
