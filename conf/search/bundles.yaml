_target_: gnn_pl.BundleSearch
connections: null # the most in all: 400 for each input, from 50,000 to 1,200,000
field_size: null # the inputs that a first-layer bundle reads: half the root of their number
relevance: true # leave out inputs that tell nothing of the target
max_inputs: null # the most that are kept by the screen
