"""The `gnn-search` command, for use in a clone."""

from gnn_pl.cli import search

if __name__ == "__main__":
    search()
