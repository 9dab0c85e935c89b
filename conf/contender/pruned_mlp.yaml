# @package _global_
defaults:
  - override /model: pruned_mlp
