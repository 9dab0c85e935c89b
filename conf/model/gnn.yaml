_target_: gnn_pl.GroupNetwork
activation: relu # or tanh, sigmoid
compiled: true
triton: false # on a GPU, use the Triton kernels
