# @package _global_
defaults:
  - override /model: bsnn

# The comparisons with the paper use the full sizes, whatever a recipe says.
search:
  max_sources: 200
model:
  head_width: 100
  skip_paths: false
