# @package _global_
data:
  batch_size: 256
optimizer:
  lr: null
  weight_decay: 0.15
trainer:
  max_epochs: 15
