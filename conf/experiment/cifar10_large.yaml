# @package _global_
# Large bundles, for the best clean accuracy with no convolution and no shared weight.
defaults:
  - override /data: cifar10
  - override /search: bundles
  - override /rule: bp

data:
  shift: 3
search:
  connections: 6000000
model:
  smoothing: 0.0
  damping: 0.1
optimizer:
  lr: 0.01
  weight_decay: 0.2
trainer:
  max_epochs: 180
