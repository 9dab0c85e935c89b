# @package _global_
# Optuna chooses each job's settings from the validation scores so far. It needs the sweep extra.
defaults:
  - override /hydra/sweeper: optuna

report: false
hydra:
  mode: MULTIRUN
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0
    params:
      optimizer.lr: tag(log, interval(0.001, 0.03))
      optimizer.weight_decay: tag(log, interval(0.01, 1))
