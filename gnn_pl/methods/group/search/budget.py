"""Keeping a mask to a given number of connections."""

import numpy as np

from gnn_pl.core.errors import require


def require_budget(connections: int, allowed: np.ndarray) -> None:
    """Raise unless each unit can have a connection and the `allowed` mask has room for all."""
    least, most = len(allowed), int(allowed.sum())
    rule = f"from {least:,} (one for each neuron and output) to {most:,} (fully wired)"
    require(least <= connections <= most, "connections", connections, rule)


def keep_highest(scores: np.ndarray, allowed: np.ndarray | np.bool, connections: int) -> np.ndarray:
    """Return the mask of the highest scores, with at least one connection into each unit.

    >>> keep_highest(np.array([[1.0, 2, 9], [7, 5, 6]]), np.tri(2, 3, 1, dtype=bool), 3)
    array([[False,  True, False],
           [ True, False,  True]])
    """
    scores = np.where(allowed, scores, -np.inf)
    scores[np.arange(len(scores)), scores.argmax(axis=1)] = np.inf
    lowest = np.partition(scores, -connections, axis=None)[-connections]
    mask = scores > lowest
    mask.flat[np.flatnonzero(scores == lowest)[: connections - np.count_nonzero(mask)]] = True
    return mask
