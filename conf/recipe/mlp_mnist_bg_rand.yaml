# @package _global_
optimizer:
  lr: 0.008
  weight_decay: 0.5
trainer:
  max_epochs: 50 # as the group has
