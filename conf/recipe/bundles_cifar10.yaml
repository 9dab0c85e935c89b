# @package _global_
data:
  batch_size: 512
model:
  smoothing: 0.05
monitor: val/score
optimizer:
  lr: null
  weight_decay: 0.15
trainer:
  max_epochs: 40
