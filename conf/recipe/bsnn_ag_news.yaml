# @package _global_
model:
  head_width: 19 # This keeps the network within the 1.81 million connections of the paper.
