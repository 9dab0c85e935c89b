"""The search for bundles: neurons that share a learned field."""
