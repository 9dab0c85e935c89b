defaults:
  - run
  - data: digits
  - search: msbpso
  - rule: edpm
  - trainer: cpu
  - callbacks: default
  - logger: csv
  - model: gnn # may change the search and the rule
  - optional recipe: ${model}_${data} # settings tuned for this model and data
  - optional recipe@_global_: ${search}_${data} # settings tuned for this search and data
  - experiment: null
  - contender: null # a model with its variant, so that an experiment can sweep over them
  - _self_

hydra:
  help:
    header: Search for a structure if the model needs one, train on it, and test.
