# @package _global_
model:
  hidden: [1024, 512]
optimizer:
  lr: 0.001
  weight_decay: 0.3
trainer:
  max_epochs: 90 # as the group has
