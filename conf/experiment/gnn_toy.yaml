# @package _global_
# The group paper's Figures 6 and 7, in each job's folder.
defaults:
  - override /data: toy

search:
  neurons: 5
trainer:
  max_epochs: 20
callbacks:
  figures:
    _target_: gnn_pl.methods.group.toy_figures.ToyFigures
    folder: ${hydra:runtime.output_dir}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      rule: bp,edpm,edpm_paper
