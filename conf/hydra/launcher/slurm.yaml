# One Slurm job for each run. Set hydra.launcher.partition, and gpus_per_node for trainer=gpu.
defaults:
  - submitit_slurm

cpus_per_task: 4
mem_gb: 16
timeout_min: 120
max_num_timeout: 10 # how often a job that runs out of time goes back in the queue
