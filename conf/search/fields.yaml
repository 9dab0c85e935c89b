_target_: gnn_pl.FieldSearch
neurons: null # 256 for MNIST, 512 for CIFAR-10
connections: null # the limit for the whole network; by default each layer has as many as the first
layers: 2
field_size: null # the inputs that a first-layer neuron reads: twice the square root of their number
focus: 1.0 # the power of relevance; 0 ignores the target
jitter: 0.3
bins: null
max_inputs: null # keep only this many inputs, those most related to the target
