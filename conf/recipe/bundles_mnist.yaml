# @package _global_
# Wide, smooth fields give up a little clean accuracy for much more on a noisy background.
data:
  batch_size: 256
search:
  connections: 186465 # as many as the network of the group paper
  field_size: 48
model:
  smoothing: 6.0
  fading: 0.8
monitor: val/score
optimizer:
  lr: null
  weight_decay: 0.15
trainer:
  max_epochs: 35
