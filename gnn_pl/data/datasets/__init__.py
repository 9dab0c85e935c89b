"""The data sets: published ones with their downloads, and a user's table, arrays or images."""
