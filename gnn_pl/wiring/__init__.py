"""Thinning the layers of a module that a user brings. Nothing here needs Lightning."""
