# @package _global_
search:
  field_size: 200
  focus: 0.0 # Relevance would crowd the neurons into the sky.
  jitter: 0.05
optimizer: # So few connections need little decay.
  lr: 0.004
  weight_decay: 0.05
