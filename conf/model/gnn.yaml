_target_: gnn_pl.GroupNetwork
activation: relu # or tanh, sigmoid
compiled: true
triton: false # on a GPU, use the Triton kernels
smoothing: 0.0 # bundles only: how strongly the first layer ignores patterns of low variance
fading: 0.0 # bundles only: the largest share of its contrast that a training row loses at random
damping: 1.0 # bundles only: with less, the first layer whitens more fully, and is less robust
