"""From a user's file to cells, and from cells to numbers and dates."""
