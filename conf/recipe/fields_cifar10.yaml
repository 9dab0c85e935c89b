# @package _global_
optimizer: # So few connections need little decay.
  lr: 0.004
  weight_decay: 0.05
