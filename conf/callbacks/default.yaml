progress:
  _target_: gnn_pl.lightning.progress.TrainingProgress
