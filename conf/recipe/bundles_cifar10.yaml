# @package _global_
data:
  batch_size: 512
model:
  smoothing: 0.05
monitor: val/score
optimizer:
  lr: null
  weight_decay: 0.15
  schedule: linear
  label_smoothing: 0.2
trainer:
  max_epochs: 40
  precision: auto
