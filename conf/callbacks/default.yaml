progress:
  _target_: gnn_pl.training.callbacks.TrainingProgress
