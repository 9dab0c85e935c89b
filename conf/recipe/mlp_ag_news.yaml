# @package _global_
model:
  hidden: [512]
  dropout: 0.5
