"""The Backbone-Skippath network of Chen et al., wired by latent-tree analysis (PSA)."""
