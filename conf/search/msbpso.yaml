defaults:
  - bpso
  - _self_

_target_: gnn_pl.MSBPSO
stages: 5
