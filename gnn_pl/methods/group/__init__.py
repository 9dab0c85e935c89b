"""The group network of Liu et al.: single neurons, wired by a swarm or another search."""
