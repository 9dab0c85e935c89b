# @package _global_
search:
  density: 0.1
