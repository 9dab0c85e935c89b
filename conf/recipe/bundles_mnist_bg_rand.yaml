# @package _global_
data:
  batch_size: 128
optimizer:
  lr: null
  weight_decay: 0.15
trainer:
  max_epochs: 30
