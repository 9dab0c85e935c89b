_target_: gnn_pl.InteractionSearch
members: 4 # the number of members that the network averages
fields: 12 # the number of fields in each member
field_size: 6 # the columns in a field
trees: 60
max_inputs: null # keep only this many inputs, those most related to the target
