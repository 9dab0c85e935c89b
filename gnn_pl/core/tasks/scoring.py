"""Scoring with sample weights. Every score of a run or a command comes from here."""

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.tasks.base import Task

_SCORING_METHODS = ("score", "scores", "target_scores", "pairs")
_DRAWS = 20  # Samples for each row, when a user's task does not accept weights.


def weighted_scores(
    task: Task, outputs: Tensor, y: Tensor, weights: np.ndarray | None, detailed: bool = True
) -> dict[str, float]:
    """Compute `task.score` with `(rows,)` sample weights, even if the task does not accept any."""
    if weights is None:
        return task.score(outputs, y, detailed)
    methods = (getattr(type(task), name) for name in _SCORING_METHODS)
    if all(method.__module__.startswith("gnn_pl.") for method in methods):
        return task.score(outputs, y, detailed, weights)
    rows = torch.from_numpy(systematic_sample(weights, _DRAWS * len(weights)))
    return task.score(outputs[rows], y[rows], detailed)


def systematic_sample(weights: np.ndarray, count: int) -> np.ndarray:
    """Return `count` ascending row indices, in which each row occurs in proportion to its weight.

    >>> systematic_sample(np.array([1, 0, 3]), 4).tolist()
    [0, 2, 2, 2]
    """
    edges = weights.cumsum()
    return np.asarray(edges.searchsorted((np.arange(count) + 0.5) * edges[-1] / count))
