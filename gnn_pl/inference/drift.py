"""Detecting the columns of a new file whose distribution differs from training."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from torch import Tensor

from gnn_pl.core.inputs import Inputs
from gnn_pl.core.privacy import rounded_knots
from gnn_pl.core.sparse_batch import as_matrix

_QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
_MAX_INPUTS, _MIN_ROWS = 2000, 50
_MIN_SHIFT, _SIGNIFICANCE = 0.1, 0.01


@dataclass
class Distributions:
    """A few points on the training distribution of each of a table's inputs.

    Args:
        places: `(inputs,)`, the indices of the described inputs. Rare levels are left out.
        cuts, shares: `(inputs, points)` each: rounded values, and the share of rows above each.
        rows: How many training rows were counted.
    """

    places: np.ndarray
    cuts: np.ndarray
    shares: np.ndarray
    rows: int

    @classmethod
    def of(cls, x: Tensor, inputs: Inputs) -> "Distributions | None":
        """Describe encoded training rows, unless they are few, or do not come from a table."""
        if inputs.kind != "numbers" or inputs.image_shape or len(x) < _MIN_ROWS:
            return None
        matrix = as_matrix(x)
        places = np.flatnonzero((matrix != 0).sum(0) > 0.03 * len(x))[:_MAX_INPUTS]
        cuts = np.zeros((len(places), len(_QUANTILES)))
        for row, column in zip(cuts, (values := _dense(matrix[:, places])).T, strict=True):
            # Each cut lies just beyond a value, so that rounding cannot move tied rows across it.
            row[:] = rounded_knots(np.quantile(column.astype(float), _QUANTILES)) + 1e-4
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
        """Return each drifted column, with the largest share of its rows that has crossed a cut.

        This approximates the Kolmogorov-Smirnov distance. It must exceed 0.1, and be significant.
        """
        if not (self.training and self.inputs and self._rows and len(self.training.places)):
            return {}
        distances = abs(self._above / self._rows - self.training.shares).max(1)
        variance = 1 / self._rows + 1 / self.training.rows
        critical = (np.log(2 * len(distances) / _SIGNIFICANCE) * variance / 2) ** 0.5
        found, names = dict[str, float](), self.inputs.columns or self.inputs.names
        for index in np.argsort(-distances, kind="stable"):
            if distances[index] > max(_MIN_SHIFT, critical):
                found.setdefault(names[self.training.places[index]], float(distances[index]))
        return found


def _dense(values: np.ndarray | sparse.csr_array) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else values  # type: ignore[union-attr]
