# @package _global_
# The group paper's Table I. Its DBN is our mlp.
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
      data: mnist,mnist_bg_rand
      contender: mlp,cnn,dense_group,random_group,swarm
      rule: bp,edpm
