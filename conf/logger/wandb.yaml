_target_: gnn_pl.lightning.tracking.wandb_logger
save_dir: ${hydra:runtime.output_dir}
project: ${oc.env:WANDB_PROJECT,gnn_pl}
entity: null
name: null
group: null # in a multirun, named after the sweep's folder
tags: null
mode: null # online or offline; by default as W&B is set up, and offline without a key
