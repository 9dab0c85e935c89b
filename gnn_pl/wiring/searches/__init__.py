"""Searches for the wiring of single layers, from what they are fed."""
