# @package _global_
model:
  dropout: 0.5
optimizer:
  lr: 0.001
