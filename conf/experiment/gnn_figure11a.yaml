# @package _global_
# The group paper's Figure 11a.
defaults:
  - override /data: mnist

report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      search.neurons: 64,128,256,512
