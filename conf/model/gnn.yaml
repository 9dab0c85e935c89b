_target_: gnn_pl.GroupNetwork
activation: relu # or tanh, sigmoid
compiled: true
triton: false # on a GPU, use the Triton kernels
smoothing: 0.0 # of bundles: how far they ignore faint patterns, as most of noise is
fading: 0.0 # of bundles: the most of its contrast that a training row loses
