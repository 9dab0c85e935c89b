_target_: gnn_pl.GradientSearch
neurons: null # 256 for MNIST, 512 for CIFAR-10
density_penalty: null # the paper's lambda: 1, or 0 with fewer than 200 inputs
bins: null
connections: null # null: a third of the possible connections
generations: 500
lr: 0.1
specialize: false # true gives a higher objective, but a lower accuracy
max_inputs: null # keep only this many inputs, those most related to the target
