"""Measuring: the screen, baselines, importance, noise, and what units respond to."""
