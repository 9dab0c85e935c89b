# On some data, another search replaces the one that a model's own config names. It does not if the
# user chooses a search, sets a search key that the replacement lacks, or sets a key in unless_set.
# A given structure and a resumed run keep the search that they came from.
- model: gnn
  search: bundles
  structure_kind: bundles
  data: [cifar10, mnist, mnist_bg_rand, images]
  image_arrays: true # also for data=array, if each row has two dimensions or more
  unless_set: [experiment, contender, model.triton, model._target_, search._target_]
