# What training and searching share.
defaults:
  - command
  - _self_

seed: 0
data_dir: ${oc.env:GNN_PL_DATA,'~/.cache/gnn_pl'}
cache_dir: ${oc.env:GNN_PL_CACHE,'${data_dir}/cache'}
structure: null # a structure.npz to use instead of searching
shuffle_structure: false # a control experiment: draw each unit's sources at random
ensemble: null # networks to average, each with other validation rows: 1, or 3 additive ones on a small table
mend: null # repair noisy inputs before the model reads them: true for bundles on images
resume: null # a run's folder, with no other settings; or true, to resume the run in this job's folder
imports: [] # your own modules that define a task, a column or a method

optimizer: # with one cycle of the learning rate
  name: null # muon for bundles, fast_cnn, and additive on a table; otherwise adamw
  lr: null # null: chosen from the number of inputs
  weight_decay: null # 0.1, or more for a short training on your own data
  schedule: cosine # or linear: how the learning rate falls after its warm-up
  label_smoothing: 0.0 # for classes, the share of each training target that is spread over all
monitor: val/loss # chooses the epoch; or val/score, the task's own
patience: null # stop after this many epochs with no better monitor; null: only additive does, on a table
report: true # report.html, inputs.csv, and the baselines on your own data
interpret:
  score: false # for text: how alike each top unit's words are (needs the embeddings extra)
  embeddings: sentence-transformers/all-MiniLM-L6-v2 # or a word2vec file

hydra:
  job_logging:
    handlers:
      file:
        encoding: utf-8
        delay: true # The log is opened only once the job holds the folder.
  callbacks:
    sweep_folder:
      _target_: gnn_pl.cli.sweep_folder.SweepFolder
  output_subdir: null # The job writes .hydra itself, once it holds the folder.
  # The microseconds keep apart commands that start together.
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
