# loss = anchor * E(x) + contrast * (E(x) - E(x^))
_target_: gnn_pl.EDPM
anchor: 1.0
contrast: null # min(max_contrast, gain / running mean of E)
gain: 0.8
max_contrast: null # 20 for classes, 1 for labels and regression
step: 0.012 # the size of the perturbation, as a share of a typical row's norm
normalize: true
energy: task
every: null # apply the contrast to one batch in this many: 1, or 4 for large bundles
