"""A whole run: its spec, its folder, and its stages."""
