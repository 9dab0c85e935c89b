"""PSA: a hierarchy of latent trees, expanded into a sparse backbone."""
