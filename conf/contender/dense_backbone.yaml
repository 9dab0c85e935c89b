# @package _global_
defaults:
  - override /model: bsnn

model:
  dense_backbone: true
