# @package _global_
# Wide, smooth fields give up a little clean accuracy for much more on a noisy background.
data:
  batch_size: 256
search:
  field_size: 80
model:
  smoothing: 20.0
  fading: 0.8
monitor: val/score
optimizer:
  lr: null
  weight_decay: 0.15
trainer:
  max_epochs: 25
