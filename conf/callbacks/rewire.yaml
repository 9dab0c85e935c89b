defaults:
  - wire

rewire:
  _target_: gnn_pl.Rewire
  every: 100 # steps
  fraction: 0.3
  until: 0.75
