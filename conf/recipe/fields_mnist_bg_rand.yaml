# @package _global_
search:
  neurons: 1024
  field_size: 16
  focus: 2.0
  jitter: 0.1
optimizer:
  weight_decay: 0.1
