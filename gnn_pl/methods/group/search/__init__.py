"""Searches for a group network's connections."""
