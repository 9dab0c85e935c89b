# @package _global_
# What Table I owes to standardising, and the rule as the paper prints it.
defaults:
  - override /data: mnist

optimizer: # no recipe, so that no model is tuned more than another
  lr: null
  weight_decay: null
trainer:
  max_epochs: 50
report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.standardize: true,false
      rule: bp,edpm,edpm_paper
