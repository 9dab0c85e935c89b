"""The data sets: the published ones with their downloads, and a user's table or arrays."""
