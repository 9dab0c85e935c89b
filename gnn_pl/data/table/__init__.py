"""A user's own table: from a file to cells, from cells to values, and from values to inputs."""
