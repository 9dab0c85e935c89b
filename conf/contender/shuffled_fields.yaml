# @package _global_
defaults:
  - override /model: gnn
  - override /search: fields

shuffle_structure: true
