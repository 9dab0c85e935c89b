"""Reading data, splitting it and batching it, and the `DataModule` that data sets extend."""
