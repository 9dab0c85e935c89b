"""The additive network for tables: a sum of small terms, each of which reads a few columns."""
