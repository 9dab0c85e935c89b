# @package _global_
data:
  batch_size: 256
monitor: val/score
optimizer:
  lr: 0.008
  weight_decay: 0.15
  schedule: linear
  label_smoothing: 0.2
trainer:
  max_epochs: 8
  precision: auto
