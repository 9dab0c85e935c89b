# @package _global_
search:
  neurons: 2048
  layers: 5
  field_size: 12
  focus: 2.0
  jitter: 0.1
optimizer:
  weight_decay: 0.1
