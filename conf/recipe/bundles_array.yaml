# @package _global_
monitor: val/score # The loss of bundles rises while their score still improves.
