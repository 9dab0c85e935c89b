# @package _global_
# A wide, shallow group with small fields. It has no convolution, and knows no pixel's place.
defaults:
  - override /data: cifar10
  - override /search: fields

search:
  neurons: 4096
  layers: 3
  field_size: 27
  connections: 500000
optimizer:
  lr: 0.004
  weight_decay: 0.2
trainer:
  max_epochs: 80
