"""The `gnn-train` command, for use in a clone."""

from gnn_pl.cli import train

if __name__ == "__main__":
    train()
