"""Split conformal prediction: intervals of numbers, and sets of classes."""

import math
from numbers import Real

import numpy as np
from torch import Tensor

from gnn_pl.core.errors import InputError, require
from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.probabilities import ClassProbabilities
from gnn_pl.core.tasks.ranking import Weights
from gnn_pl.inference.held_out_summary import HeldOutSummary, require_held_out


class Intervals:
    """Holds the truth for a share `level` of the rows that are like the validation rows."""

    def __init__(self, task: Task, held_out: HeldOutSummary | None, level: object) -> None:
        is_share = isinstance(level, Real) and 0 < float(level) < 1
        require(is_share, "interval", level, "above 0 and below 1, such as 0.9")
        self.task, seen = task, require_held_out(held_out, "An interval")
        if not seen.misses:
            raise InputError(f"Intervals need one output a target, which {task.kind} lacks.")
        self.spread, self._fills_only_empty_sets = seen.spread, seen.fills_only_empty_sets
        self.level, self._bands, self._possible = float(str(level)), seen.bands, seen.possible
        self.most = np.array([_quantile(each, self.level) for each in seen.misses])

    def bounds(self, x: Tensor, outputs: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """For numbers, the lower and the upper, `(rows, targets)` each, in the targets' units."""
        assert self.spread
        middle, spread = self.task.activate(outputs).numpy(), self.spread(x, outputs)
        below, above = (np.broadcast_to(self.most, middle.shape).copy() for _ in range(2))
        tail = (1 + self.level) / 2
        for place, bands in enumerate(self._bands):
            # Each side misses half as often as the interval. Too few rows leave it symmetric.
            if bands and min(map(len, bands.errors)) >= tail / (1 - tail) + 1:
                for side, sign in ((below, -1), (above, 1)):
                    ends = [max(_quantile(sign * errors, tail), 0) for errors in bands.errors]
                    side[:, place] = np.interp(middle[:, place], bands.centres, ends)
        lower, upper = (self.task.decode(middle + side * spread) for side in (-below, above))
        if self._possible is None:
            return lower, upper
        return lower.clip(*self._possible), upper.clip(*self._possible)

    def sets(self, each: list[ClassProbabilities]) -> list[np.ndarray]:
        """For each choice, `(rows, classes)`, true for the chosen class and all likely enough."""
        sets = []
        for chances, most in zip(each, self.most, strict=True):
            held = -chances.p <= most
            rows = ~held.any(1) if self._fills_only_empty_sets else np.ones(len(held), bool)
            held[rows, chances.chosen[rows]] = True
            sets.append(held)
        return sets

    def held(
        self, x: Tensor, outputs: Tensor, each: list[ClassProbabilities], y: Tensor
    ) -> np.ndarray:
        """Give `(rows, targets, 2)`: whether the interval or set holds the truth, and its size."""
        truths = y.reshape(len(y), -1).double().numpy()
        if self.spread:
            (lower, upper), true = self.bounds(x, outputs), self.task.decode(truths)
            slack = 1e-6 * abs(true - self.task.decode(0 * truths))  # Encoding rounds.
            inside, sizes = (lower - slack <= true) & (true <= upper + slack), upper - lower
        else:
            sets, places = np.stack(self.sets(each), 1), np.nan_to_num(truths).astype(int)
            inside, sizes = np.take_along_axis(sets, places[..., None], 2)[..., 0], sets.sum(2)
        return np.where(np.isnan(truths)[..., None], np.nan, np.stack([inside, sizes], -1))

    def scores(self, held: np.ndarray, weights: Weights) -> dict[str, float]:
        """Average what `held` gave."""
        known = ~np.isnan(held[..., 0])
        counts = np.broadcast_to(1 if weights is None else weights[:, None], known.shape)[known]
        coverage, size = np.average(held[known], axis=0, weights=counts).tolist()
        return {"coverage": coverage, "width" if self.spread else "set_size": size}


def _quantile(misses: np.ndarray, level: float) -> float:
    """A new row's miss is no larger than this with a probability of at least `level`.

    >>> _quantile(np.arange(1, 20), 0.9)
    18.0
    """
    if (rank := math.ceil(round((len(misses) + 1) * level, 9))) > len(misses):
        needed = math.ceil(round(level / (1 - level), 6))
        raise InputError(
            f"interval={level:g} needs {needed:,} validation rows, and the model has "
            f"{len(misses):,}. Ask for less, or train on more rows or with a larger "
            "data.val_fraction."
        )
    return float(np.sort(misses)[rank - 1])
