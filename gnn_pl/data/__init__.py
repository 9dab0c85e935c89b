"""Data sets, their fitted features, and the batches that training reads."""
