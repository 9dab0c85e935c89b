# @package _global_
# A plain MLP whose hidden layers Wire thins, with every search and the same training for each.
defaults:
  - override /model: mlp
  - override /callbacks: wire

model:
  hidden: [500, 300]
optimizer:
  lr: 0.008
  weight_decay: 0.1
trainer:
  max_epochs: 6
report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      callbacks.wire.density: 0.03,0.01,0.1
      data: cifar10,mnist_bg_rand
      seed: 0,1,2
      callbacks.wire.search: random,fields,psa,snip,synflow,magnitude
