# @package _global_
defaults:
  - override /data: mnist
  - override /search: fields

search:
  neurons: 256
  connections: 30000
