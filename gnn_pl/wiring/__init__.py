"""Pruning the layers of a user's own module. Nothing here needs Lightning."""
