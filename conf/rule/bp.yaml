_target_: gnn_pl.BP
