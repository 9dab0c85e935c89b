# loss = anchor * E(x) + contrast * (E(x) - E(x^))
_target_: gnn_pl.EDPM
anchor: 1.0
contrast: null # min(max_contrast, gain / running mean of E)
gain: 0.8
max_contrast: null # 20 for classes, 1 for labels and regression
step: 0.012 # as a share of a typical input's norm
normalize: true
energy: task
every: null # the contrast applies to one batch in so many: each, or for large bundles every fourth
