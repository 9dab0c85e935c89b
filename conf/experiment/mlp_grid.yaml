# @package _global_
# The BSNN paper's grid of 24 MLPs. With one layer, a cone is a rectangle.
defaults:
  - override /model: mlp

model:
  dropout: 0.5
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.width: 512,1024,2048
      model.depth: 1,2,3,4
      model.shape: rectangle,cone
