# The data, the network and the rule stay on one GPU. The search runs on the CPU.
defaults:
  - cpu
  - _self_

accelerator: gpu
