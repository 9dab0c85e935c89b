"""Bundles: layers of neurons that share a learned field of inputs, but no weights."""
