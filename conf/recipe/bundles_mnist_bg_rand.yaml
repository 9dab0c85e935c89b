# @package _global_
data:
  batch_size: 128
search:
  connections: 390000
  field_size: 6
monitor: val/score
optimizer:
  lr: null
  weight_decay: 0.15
trainer:
  max_epochs: 30
