# @package _global_
# Small bundles that pass the paper's clean accuracy in under a minute. They do not withstand noise.
defaults:
  - override /data: cifar10
  - override /search: bundles

data:
  train_noise: 0.0
search:
  connections: 450000
trainer:
  max_epochs: 9
