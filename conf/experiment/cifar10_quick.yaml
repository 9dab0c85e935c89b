# @package _global_
# Small bundles that pass the paper's clean accuracy in the least time. They are not robust to
# noise: add mend=true for that.
defaults:
  - override /data: cifar10
  - override /search: bundles
  - override /rule: bp

mend: false
data:
  shift: 1
search:
  connections: 500000
model:
  smoothing: 0.0
  damping: 0.1
optimizer:
  lr: 0.02
trainer:
  max_epochs: 6
