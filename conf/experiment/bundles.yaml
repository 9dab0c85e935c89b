# @package _global_
# Learned bundles, and the same bundles with their fields drawn at random.
defaults:
  - override /data: cifar10

report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      contender: shuffled_bundles,bundles
