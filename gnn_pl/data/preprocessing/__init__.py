"""The `Preprocessor` and its parts: all that is fitted between a user's rows and a network."""
