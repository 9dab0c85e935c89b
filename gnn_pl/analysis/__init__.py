"""Analyses of data and models: feature screening, baselines, importance, effects and noise."""
