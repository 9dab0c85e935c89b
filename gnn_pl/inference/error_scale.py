"""Models of a regression's errors, which set the width and the skew of its intervals."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse
from torch import Tensor

from gnn_pl.core.privacy import MIN_ROWS_PER_STATISTIC, rounded, rounded_knots
from gnn_pl.core.sparse_batch import as_matrix
from gnn_pl.core.tasks.ranking import Weights
from gnn_pl.core.tasks.scoring import systematic_sample

_MIN_ROWS_FOR_BANDS, _BAND_ROWS, _MAX_BANDS = 100, 150, 5
_CURVE_ROWS, _MAX_POINTS = 100, 20


@dataclass
class ErrorScale:
    """Predicts the size of a row's error, relative to the errors of other rows.

    Its logarithm is a piecewise linear function of the prediction, plus a linear function of the
    inputs, the outputs and their absolute values.

    Args:
        weight, bias: `(features, targets)` and `(targets,)`.
        bounds: `(2, targets)`, limits on the linear part, so that no interval vanishes or explodes.
        curves: For each target, `(2, points)`: ascending outputs, and the curve's value at each.
    """

    weight: np.ndarray
    bias: np.ndarray
    bounds: np.ndarray
    curves: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def fit(cls, x: Tensor, outputs: Tensor, errors: np.ndarray) -> Self:
        """Fit it to `(rows, targets)` of absolute errors, with NaN where a target is missing."""
        from sklearn.linear_model import Ridge

        logs, curves = np.zeros(errors.shape), []
        for column, output, error in zip(logs.T, outputs.numpy().T, errors.T, strict=True):
            known = ~np.isnan(error)
            curves.append(_curve(output[known], error[known]))
            relative = error[known] / np.exp(np.interp(output[known], *curves[-1]))
            column[known] = np.log(relative + 0.3)
            column[known] -= column[known].sum() / max(known.sum(), 1)
        features = _features(x, outputs)
        # As if all of the features together could explain a fifth of the errors' variance.
        penalty = 4 * float((features * features).sum()) / len(logs) + 1
        ridge = Ridge(penalty).fit(features, logs)
        weight, bias = ridge.coef_.reshape(len(curves), -1).T, np.ravel(ridge.intercept_)
        low, high = np.quantile(features @ weight + bias, [0.01, 0.99], axis=0)
        return cls(weight, bias, np.array([low, high + 1]), curves)

    def __call__(self, x: Tensor, outputs: Tensor) -> np.ndarray:
        logs = (_features(x, outputs) @ self.weight + self.bias).clip(*self.bounds)
        for index, curve in enumerate(self.curves):
            logs[:, index] += np.interp(outputs[:, index].numpy(), *curve)
        return np.asarray(np.exp(logs))


@dataclass
class ErrorBands:
    """One target's validation errors divided by their `ErrorScale`, in bands of the prediction.

    Args:
        centres: `(bands,)`, ascending: each band's median prediction, encoded.
        errors: For each band, ascending and rounded away from 0. An error is positive where the
            target lay above the prediction.
    """

    centres: np.ndarray
    errors: list[np.ndarray]

    @classmethod
    def of(cls, predictions: np.ndarray, errors: np.ndarray, weights: Weights) -> Self | None:
        """Sort `(rows,)` of errors into bands. Return `None` if there are too few."""
        order = np.flatnonzero(~np.isnan(errors))
        if len(order) < _MIN_ROWS_FOR_BANDS:
            return None
        order = order[np.argsort(predictions[order], kind="stable")]
        order = order if weights is None else order[systematic_sample(weights[order], len(order))]
        bands = np.array_split(order, np.clip(len(order) // _BAND_ROWS, 1, _MAX_BANDS))
        centres = rounded_knots(np.array([np.median(predictions[band]) for band in bands], float))
        sizes = rounded(abs(errors), abs(errors) / 4, np.ceil)
        return cls(centres, [np.sort((np.sign(errors) * sizes)[band]) for band in bands])


def possible_range(y: np.ndarray) -> tuple[float, float]:
    """Infer a target's lowest and highest possible value from its `(rows,)` training values.

    >>> possible_range(np.array([3.0, 250, 17])), possible_range(np.array([0.2, 0.9]))
    ((0.0, inf), (0.0, 1.0))
    """
    if not len(y := y[~np.isnan(y)]):
        return -np.inf, np.inf
    low, high = 0.0 if y.min() >= 0 else -np.inf, 0.0 if y.max() <= 0 else np.inf
    for limit in (1.0, 100.0) if low == 0 else ():  # Values near 1 or 100 suggest a proportion.
        is_near = np.quantile(y, 0.95) >= 0.9 * limit or (limit == 1 and y.max() >= 0.8)
        high = limit if is_near and y.max() <= limit else high
    # A value at which many rows pile up, at the very end, is a floor or a ceiling.
    pile = max(MIN_ROWS_PER_STATISTIC, 0.02 * len(y))
    piled = [np.sum(y == end) >= pile for end in (y.min(), y.max())]
    return float(y.min() if piled[0] else low), float(y.max() if piled[1] else high)


def _curve(outputs: np.ndarray, errors: np.ndarray) -> np.ndarray:
    if not len(errors):
        return np.zeros((2, 1))
    parts = np.array_split(outputs.argsort(), np.clip(len(errors) // _CURVE_ROWS, 1, _MAX_POINTS))
    sizes = np.array([errors[part].mean() for part in parts]) + 0.02 * errors.mean() + 1e-9
    return np.array([[outputs[part].mean() for part in parts], np.log(sizes)])


def _features(x: Tensor, outputs: Tensor) -> np.ndarray | sparse.csr_array:
    extra = np.c_[outputs.numpy(), outputs.abs().numpy()]
    if x.is_sparse:
        return sparse.hstack([as_matrix(x), sparse.csr_array(extra)], "csr")
    return np.c_[x.flatten(1).numpy(), x.flatten(1).abs().numpy(), extra].astype(np.float64)
