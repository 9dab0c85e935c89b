"""What a score means where rows have weights. Every score of a run or a command comes from here."""

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.tasks.base import Task

_SCORING_METHODS = ("score", "scores", "target_scores", "pairs")
_DRAWS = 20  # For each row, where a task's own scores take no weights.


def weighted_scores(
    task: Task, outputs: Tensor, y: Tensor, weights: np.ndarray | None, detailed: bool = True
) -> dict[str, float]:
    """`task.score`, with each row counted as often as its weight says.

    Args:
        outputs, y, detailed: As for `Task.score`.
        weights: `(rows,)`, or `None` to count each row once.
    """
    if weights is None:
        return task.score(outputs, y, detailed)
    methods = (getattr(type(task), name) for name in _SCORING_METHODS)
    if all(method.__module__.startswith("gnn_pl.") for method in methods):
        return task.score(outputs, y, detailed, weights)
    rows = torch.from_numpy(systematic_sample(weights, _DRAWS * len(weights)))
    return task.score(outputs[rows], y[rows], detailed)


def systematic_sample(weights: np.ndarray, count: int) -> np.ndarray:
    """`(count,)` of ascending row numbers, among which each row has its share of the weights.

    >>> systematic_sample(np.array([1, 0, 3]), 4).tolist()
    [0, 2, 2, 2]
    """
    edges = weights.cumsum()
    return np.asarray(edges.searchsorted((np.arange(count) + 0.5) * edges[-1] / count))
