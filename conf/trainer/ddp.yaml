# Several processes, which share each batch. For GPUs, add trainer.accelerator=gpu.
defaults:
  - cpu
  - _self_

strategy: ddp
devices: 2 # under torchrun, the processes and nodes are torchrun's
