# @package _global_
defaults:
  - mlp_ag_news
  - _self_

model:
  connections: 1888574 # as many as the BSNN has with data.extra=0
