"""One folder for each method, and the interfaces that they share: `Method` and `Search`."""
