"""Telling whether torchrun started this process, without importing torch."""

import os


def under_torchrun() -> bool:
    """Tell whether this process is a rank, started by torchrun or by `run_processes`."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_follower() -> bool:
    """Tell whether this process is a rank other than 0. It then writes no files."""
    return under_torchrun() and os.environ["RANK"] != "0"
