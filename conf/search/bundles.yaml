_target_: gnn_pl.BundleSearch
connections: null # the limit for the whole network: 400 for each input, from 50,000 to 1,200,000
field_size: null # the inputs that a first-layer bundle reads: half the square root of their number
relevance: true # leave out inputs that are unrelated to the target
max_inputs: null # keep only this many inputs, those most related to the target
