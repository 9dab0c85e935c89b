# @package _global_
defaults:
  - override /model: bsnn

model:
  skip_paths: false
