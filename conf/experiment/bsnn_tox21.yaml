# @package _global_
# The BSNN paper's Tables 3, 5 and 6. The MLP's recipe has the best shape of experiment=mlp_grid.
defaults:
  - override /data: tox21

report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      contender: bsnn,shuffled_bsnn,backbone_only,dense_backbone,mlp,pruned_mlp
