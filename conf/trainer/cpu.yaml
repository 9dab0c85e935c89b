# Lightning's Trainer. Add any of its arguments with a plus: +trainer.gradient_clip_val=1
accelerator: cpu
devices: 1
max_epochs: null # what suits the data set
