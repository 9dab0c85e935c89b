seed: 0
data_dir: ${oc.env:GNN_PL_DATA,'~/.cache/gnn_pl'}
cache_dir: null
structure: null
shuffle_structure: false
resume: null
imports: []
optimizer:
  lr: null
  weight_decay: null
monitor: val/loss
report: true
interpret:
  score: false
  embeddings: sentence-transformers/all-MiniLM-L6-v2
data:
  _target_: gnn_pl.Toy
  val_fraction: 0.1
  test_fraction: 0.2
  split_seed: 0
  batch_size: 64
rule:
  _target_: gnn_pl.BP
trainer:
  accelerator: cpu
  devices: 1
  precision: 32-true
  max_epochs: 1
logger:
  _target_: pytorch_lightning.loggers.CSVLogger
  save_dir: ${hydra:runtime.output_dir}
  name: logs
  version: ''
model:
  _target_: gnn_pl.MLP
  hidden:
  - 500
  - 300
  width: null
  depth: 1
  shape: rectangle
  dropout: 0.0
callbacks:
  progress:
    _target_: gnn_pl.lightning.progress.TrainingProgress
choices:
  data: toy
  search: null
  rule: bp
  trainer: cpu
  logger: csv
  model: mlp
  contender: null
