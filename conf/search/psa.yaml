_target_: gnn_pl.PSA
top: null # the widest top level: 500, or a quarter of the inputs if that is less
density: 0.05 # the share of the level below that each unit reads
max_sources: 200
delta: 3.0 # the margin of the BIC test that closes an island
max_island: 15
em_steps: 10
max_inputs: null # keep only this many inputs, those most related to the target
