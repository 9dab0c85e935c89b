_target_: gnn_pl.DenseSearch
neurons: null # 256 for MNIST, 512 for CIFAR-10
density_penalty: null # the paper's lambda: 1, or 0 with fewer than 200 inputs
bins: null
max_inputs: null # keep only this many inputs, those most related to the target
