# @package _global_
defaults:
  - override /model: bsnn

shuffle_structure: true
