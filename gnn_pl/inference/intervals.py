"""Split conformal prediction: intervals of numbers, and sets of classes."""

import math
from numbers import Real

import numpy as np
from torch import Tensor

from gnn_pl.core.errors import InputError, require
from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.chances import Chances
from gnn_pl.core.tasks.ranking import Weights
from gnn_pl.inference.held_out import HeldOut, require_held_out


class Intervals:
    """Holds the truth for a share `level` of the rows that are like the validation rows."""

    def __init__(self, task: Task, held_out: HeldOut | None, level: object) -> None:
        is_share = isinstance(level, Real) and 0 < float(level) < 1
        require(is_share, "interval", level, "above 0 and below 1, such as 0.9")
        self.task, seen = task, require_held_out(held_out, "An interval")
        if not seen.misses:
            raise InputError(f"Intervals need one output a target, which {task.kind} lacks.")
        self.spread, self._fills_only_empty_sets = seen.spread, seen.fills_only_empty_sets
        self.most = np.array([_quantile(each, float(str(level))) for each in seen.misses])

    def bounds(self, x: Tensor, outputs: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """For numbers, the lower and the upper, `(rows, targets)` each, in the targets' units."""
        assert self.spread
        middle, half = self.task.activate(outputs).numpy(), self.most * self.spread(x, outputs)
        return self.task.decode(middle - half), self.task.decode(middle + half)

    def sets(self, each: list[Chances]) -> list[np.ndarray]:
        """For each choice, `(rows, classes)`, true for the chosen class and all likely enough."""
        sets = []
        for chances, most in zip(each, self.most, strict=True):
            held = -chances.p <= most
            rows = ~held.any(1) if self._fills_only_empty_sets else np.ones(len(held), bool)
            held[rows, chances.chosen[rows]] = True
            sets.append(held)
        return sets

    def held(
        self, x: Tensor, outputs: Tensor, each: list[Chances], y: Tensor, weights: Weights
    ) -> np.ndarray:
        """`(known targets, 3)`: whether each is held, its interval's or set's size, its weight."""
        truths = y.reshape(len(y), -1).double().numpy()
        if self.spread:
            (lower, upper), true = self.bounds(x, outputs), self.task.decode(truths)
            inside, sizes = (lower <= true) & (true <= upper), upper - lower
        else:
            sets, places = np.stack(self.sets(each), 1), np.nan_to_num(truths).astype(int)
            inside, sizes = np.take_along_axis(sets, places[..., None], 2)[..., 0], sets.sum(2)
        counts = np.broadcast_to(1 if weights is None else weights[:, None], truths.shape)
        return np.stack([inside, sizes, counts], -1)[~np.isnan(truths)]

    def scores(self, held: list[np.ndarray]) -> dict[str, float]:
        """From what `held` gave for each batch."""
        whole = np.concatenate(held)
        coverage, size = np.average(whole[:, :2], axis=0, weights=whole[:, 2]).tolist()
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
