# @package _global_
# Small bundles that pass the paper's clean accuracy in the least time. They are not robust to
# noise: add mend=true for that.
defaults:
  - override /data: cifar10
  - override /search: bundles
  - override /rule: bp

mend: false
search:
  connections: 450000
optimizer:
  lr: 0.025
trainer:
  max_epochs: 8
