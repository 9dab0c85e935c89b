# @package _global_
search:
  neurons: 512
  field_size: 24
  focus: 2.0
optimizer:
  weight_decay: 0.1
