"""Rows in memory, their splits and batches, and the `DataModule` that data sets extend."""
