# @package _global_
# The group paper's Figure 9, for search.py. One stage is BPSO.
search:
  generations: 10000
report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: mnist,mnist_bg_rand,cifar10
      search.stages: 1,2,3,4,5
