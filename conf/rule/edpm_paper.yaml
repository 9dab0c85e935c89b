# The rule as the paper prints it. See docs/explanations/group-network.md for what it does.
defaults:
  - edpm
  - _self_

anchor: 0.0
contrast: 1.0
step: 0.01
normalize: false
energy: squared
