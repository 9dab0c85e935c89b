"""The `Preprocessor` and its parts, which turn a user's rows into a network's inputs."""
