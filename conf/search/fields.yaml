_target_: gnn_pl.FieldSearch
neurons: null # 256 for MNIST, 512 for CIFAR-10
connections: null # the most in all; by default each layer has as many as the first
layers: 2
field_size: null # the inputs that a first-layer neuron reads: twice the root of their number
focus: 1.0 # the power of relevance; 0 ignores the target
jitter: 0.3
bins: null
max_inputs: null # the most that are kept by the screen
