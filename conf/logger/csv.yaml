_target_: gnn_pl.lightning.tracking.CSVLog
save_dir: ${hydra:runtime.output_dir}
name: logs
version: ""
