# @package _global_
model:
  hidden: [1024]
  dropout: 0.5
optimizer:
  lr: 0.001
