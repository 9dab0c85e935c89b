# @package _global_
defaults:
  - override /model: gnn
  - override /search: bundles
