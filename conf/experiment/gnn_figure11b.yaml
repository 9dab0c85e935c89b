# @package _global_
# The group paper's Figure 11b. The penalty is its lambda.
defaults:
  - override /data: mnist

report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      search.density_penalty: 0.1,0.2,0.5,1,2,5,10
