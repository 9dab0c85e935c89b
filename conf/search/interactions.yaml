_target_: gnn_pl.InteractionSearch
members: 4 # of the network
fields: 12 # for each member
field_size: 6 # columns
trees: 60
max_inputs: null # the most that are kept by the screen
