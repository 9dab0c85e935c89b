# @package _global_
# The group paper's Table II. Its DBN is our mlp.
defaults:
  - override /data: cifar10

trainer:
  max_epochs: 90
report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      contender: mlp,cnn,swarm
      rule: bp,edpm
