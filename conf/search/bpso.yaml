_target_: gnn_pl.BPSO
neurons: null # 256 for MNIST, 512 for CIFAR-10
density_penalty: null # the paper's lambda: 1, or 0 with fewer than 200 inputs
bins: null
generations: null # 10,000, or fewer for few rows or a large mask
particles: 20
inertia: 1.0
own_pull: 8.0
social_pull: 8.0
max_velocity: 8.75
connections: null # the limit for the whole network
max_inputs: null # keep only this many inputs, those most related to the target
