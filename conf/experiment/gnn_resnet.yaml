# @package _global_
# The ResNet-20 rows of the group paper's Tables III and IV.
defaults:
  - override /model: resnet20

optimizer:
  lr: 0.008
trainer:
  max_epochs: 90
report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: mnist,cifar10
