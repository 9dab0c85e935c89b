# What both commands share.
seed: 0
data_dir: ${oc.env:GNN_PL_DATA,'~/.cache/gnn_pl'}
cache_dir: ${oc.env:GNN_PL_CACHE,'${data_dir}/cache'}
structure: null # a structure.npz to use instead of searching
shuffle_structure: false # the control: each unit's sources are drawn again at random

optimizer: # AdamW, with one cycle of the learning rate
  lr: 0.008
  weight_decay: 0.1
monitor: val/loss # chooses the epoch
interpret:
  score: false # for text: how alike each top unit's words are (needs the embeddings extra)
  embeddings: sentence-transformers/all-MiniLM-L6-v2 # or a word2vec file

hydra:
  # The microseconds keep apart commands that start together.
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  job:
    name: ${hydra.job.config_name}
  job_logging:
    formatters:
      simple:
        format: "%(message)s"
  help:
    app_name: gnn-${hydra.job.config_name}
    template: |
      ${hydra.help.header}
      Choose a group's option with group=option:

      $APP_CONFIG_GROUPS
      Change any of these with key=value. A null follows from the data. Add -m to sweep over lists.

      $CONFIG
