# @package _global_
optimizer:
  lr: 0.002
  weight_decay: 0.3
trainer:
  max_epochs: 90
