# Lightning's Trainer. Add any of its arguments with a plus: +trainer.gradient_clip_val=1
accelerator: cpu
devices: 1
precision: 32-true # or bf16-mixed; auto is bf16-mixed on a CPU that has instructions for it
max_epochs: null # null: chosen from the size of the data
