# For model=mlp. Elsewhere, name the layers of your network.
defaults:
  - default

wire:
  _target_: gnn_pl.Wire
  layers: [network.layers.0, network.layers.1]
  density: 0.05
  search: fields # psa, snip, synflow, magnitude or random
