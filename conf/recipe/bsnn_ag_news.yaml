# @package _global_
# These keep the network within the 1.81 million connections of the paper.
search:
  max_sources: 50
model:
  head_width: 28
