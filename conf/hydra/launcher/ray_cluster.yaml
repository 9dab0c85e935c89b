# One task for each run, on the Ray cluster that `ray start` has started or joined on this machine.
defaults:
  - ray

ray:
  init:
    address: auto
    object_store_memory: null # The launcher would set a size, which a running cluster refuses.
  remote:
    num_cpus: 4 # for each job
    num_gpus: 0 # 1 for trainer=gpu
