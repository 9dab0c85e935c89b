"""Showing results: the closing table, and experiment trackers."""
