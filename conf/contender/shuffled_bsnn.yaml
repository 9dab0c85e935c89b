# @package _global_
defaults:
  - override /model: bsnn

shuffle_structure: true

model:
  head_width: 100 # as in the paper, whatever a recipe says
