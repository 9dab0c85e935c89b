"""Searches that choose a single layer's connections from its recorded inputs and gradients."""
