# @package _global_
# Small bundles that pass the paper's clean accuracy in under a minute.
defaults:
  - override /data: cifar10
  - override /search: bundles

search:
  connections: 450000
trainer:
  max_epochs: 9
