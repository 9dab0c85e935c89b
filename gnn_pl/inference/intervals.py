"""Split conformal prediction: intervals of numbers, and sets of classes."""

import math
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from gnn_pl.core.errors import InputError, require
from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.probabilities import ClassProbabilities
from gnn_pl.core.tasks.ranking import Weights
from gnn_pl.inference.held_out_summary import HeldOutSummary, require_held_out


class Intervals:
    """Intervals that cover the target for a share `level` of rows like the validation rows."""

    def __init__(self, task: Task, held_out: HeldOutSummary | None, level: object) -> None:
        is_share = isinstance(level, Real) and 0 < float(level) < 1
        require(is_share, "interval", level, "above 0 and below 1, such as 0.9")
        self.task, self.held_out = task, require_held_out(held_out, "An interval")
        if not self.held_out.misses:
            raise InputError(f"Intervals need one output a target, which {task.kind} lacks.")
        self.level = float(str(level))
        self._limits = np.array([_quantile(each, self.level) for each in self.held_out.misses])

    def compute(self, x: Tensor, outputs: Tensor, targets: list[ClassProbabilities]) -> np.ndarray:
        """Compute `(rows, targets, 2)` bounds, or `(rows, targets, classes)` masks of sets."""
        if error_scale := self.held_out.spread:
            return self._bounds(self.task.activate(outputs).numpy(), error_scale(x, outputs))
        sets = []
        for target, limit in zip(targets, self._limits, strict=True):
            sets.append(mask := -target.p <= limit)
            rows = ~mask.any(1) if self.held_out.fills_only_empty_sets else np.ones(len(mask), bool)
            mask[rows, target.chosen[rows]] = True
        return np.stack(sets, 1)

    def _bounds(self, predictions: np.ndarray, scale: np.ndarray) -> np.ndarray:
        below, above = (np.broadcast_to(self._limits, predictions.shape).copy() for _ in range(2))
        tail = (1 + self.level) / 2
        for index, bands in enumerate(self.held_out.bands):
            # Each side gets half of the misses. With too few rows the interval stays symmetric.
            if bands and min(map(len, bands.errors)) >= tail / (1 - tail) + 1:
                for side, sign in ((below, -1), (above, 1)):
                    ends = [max(_quantile(sign * errors, tail), 0) for errors in bands.errors]
                    side[:, index] = np.interp(predictions[:, index], bands.centres, ends)
        bounds = [self.task.decode(predictions + side * scale) for side in (-below, above)]
        if self.held_out.possible is not None:
            bounds = [side.clip(*self.held_out.possible) for side in bounds]
        return np.stack(bounds, -1)

    def coverage(self, intervals: Any, y: Tensor) -> np.ndarray:
        """Return `(rows, targets, 2)`: whether each of `intervals` covers `y`, and its size."""
        truths = y.reshape(len(y), -1).double().numpy()
        if self.held_out.spread:
            lower, upper, true = intervals[..., 0], intervals[..., 1], self.task.decode(truths)
            slack = 1e-6 * abs(true - self.task.decode(0 * truths))  # Encoding rounds to float32.
            inside, sizes = (lower - slack <= true) & (true <= upper + slack), upper - lower
        else:
            classes = np.nan_to_num(truths).astype(int)[..., None]
            inside, sizes = np.take_along_axis(intervals, classes, 2)[..., 0], intervals.sum(2)
        return np.where(np.isnan(truths)[..., None], np.nan, np.stack([inside, sizes], -1))

    def scores(self, coverage: np.ndarray, weights: Weights) -> dict[str, float]:
        """Average the result of `coverage` over the targets that are not missing."""
        known = ~np.isnan(coverage[..., 0])
        counts = np.broadcast_to(1 if weights is None else weights[:, None], known.shape)[known]
        covered, size = np.average(coverage[known], axis=0, weights=counts).tolist()
        return {"coverage": covered, "width" if self.held_out.spread else "set_size": size}


def _quantile(errors: np.ndarray, level: float) -> float:
    """Return the error that a new row stays within, with a probability of at least `level`.

    >>> _quantile(np.arange(1, 20), 0.9)
    18.0
    """
    if (rank := math.ceil(round((len(errors) + 1) * level, 9))) > len(errors):
        needed = math.ceil(round(level / (1 - level), 6))
        raise InputError(
            f"interval={level:g} needs {needed:,} validation rows, and the model has "
            f"{len(errors):,}. Ask for less, or train on more rows or with a larger "
            "data.val_fraction."
        )
    return float(np.sort(errors)[rank - 1])
