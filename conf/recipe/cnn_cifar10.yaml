# @package _global_
model:
  channels: [64, 64]
  hidden: [384, 192]
