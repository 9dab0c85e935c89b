# @package _global_
# Learned wiring, the same number of connections at random, and a dense MLP.
defaults:
  - override /data: cifar10

report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      contender: shuffled_fields,fields,mlp
      rule: edpm
