"""Telling which columns of a new file are distributed otherwise than in training."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from torch import Tensor

from gnn_pl.core.inputs import Inputs
from gnn_pl.core.privacy import rounded_knots
from gnn_pl.core.sparse_batch import as_matrix

_SHARES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
_MOST_INPUTS, _FEWEST_ROWS = 2000, 50
_LEAST_SHIFT, _FALSE_ALARMS = 0.1, 0.01


@dataclass
class Distributions:
    """A few points on the training distribution of each of a table's inputs.

    Args:
        places: `(inputs,)`, those that are described. Rare levels are left out.
        cuts, shares: `(inputs, points)` each: rounded values, and the share of rows above each.
        rows: How many training rows were counted.
    """

    places: np.ndarray
    cuts: np.ndarray
    shares: np.ndarray
    rows: int

    @classmethod
    def of(cls, x: Tensor, inputs: Inputs) -> "Distributions | None":
        """Describe encoded training rows, unless they are few, or are no table of numbers."""
        if inputs.kind != "numbers" or inputs.image_shape or len(x) < _FEWEST_ROWS:
            return None
        matrix = as_matrix(x)
        places = np.flatnonzero((matrix != 0).sum(0) > 0.03 * len(x))[:_MOST_INPUTS]
        cuts = np.zeros((len(places), len(_SHARES)))
        for own, column in zip(cuts, (values := _dense(matrix[:, places])).T, strict=True):
            # Each cut lies just beyond a value, so that rounding cannot move tied rows across it.
            own[:] = rounded_knots(np.quantile(column.astype(float), _SHARES)) + 1e-4
        return cls(places, cuts, (values[:, :, None] > cuts).mean(0), len(x))


class Drift:
    """Counts new rows, a batch at a time, and compares them with the training rows."""

    def __init__(self, training: Distributions | None, inputs: Inputs | None) -> None:
        self.training, self.inputs = training, inputs
        self._above, self._rows = np.zeros(()), 0

    def add(self, x: Tensor) -> None:
        """Count a batch of encoded rows."""
        if self.training:
            values = _dense(as_matrix(x)[:, self.training.places])
            self._above = self._above + (values[:, :, None] > self.training.cuts).sum(0)
            self._rows += len(x)

    def shifts(self) -> dict[str, float]:
        """Give each drifted column, and the largest share of its rows that has crossed a cut.

        That is Kolmogorov and Smirnov's distance. It must reach a tenth, and be beyond chance.
        """
        if not (self.training and self.inputs and self._rows and len(self.training.places)):
            return {}
        distances = abs(self._above / self._rows - self.training.shares).max(1)
        spread = 1 / self._rows + 1 / self.training.rows
        by_chance = (np.log(2 * len(distances) / _FALSE_ALARMS) * spread / 2) ** 0.5
        found, names = dict[str, float](), self.inputs.columns or self.inputs.names
        for number in np.argsort(-distances, kind="stable"):
            if distances[number] > max(_LEAST_SHIFT, by_chance):
                found.setdefault(names[self.training.places[number]], float(distances[number]))
        return found


def _dense(values: np.ndarray | sparse.csr_array) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else values  # type: ignore[union-attr]
