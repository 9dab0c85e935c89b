"""How large a regression's error is likely to be, and how its errors lie along the prediction."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from torch import Tensor

from gnn_pl.core.privacy import MIN_ROWS_PER_STATISTIC, rounded, rounded_knots
from gnn_pl.core.sparse_batch import as_matrix
from gnn_pl.core.tasks.ranking import Weights
from gnn_pl.core.tasks.scoring import systematic_sample

_FEWEST_SIGNED, _BAND_ROWS, _MOST_BANDS = 100, 150, 5
_CURVE_ROWS, _MOST_POINTS = 100, 20


@dataclass
class ErrorScale:
    """How large a row's error is likely to be, beside other rows' errors.

    Its logarithm is a curve of the prediction, plus a linear function of the inputs, the outputs
    and their sizes.

    Args:
        weight, bias: `(features, targets)` and `(targets,)`.
        bounds: `(2, targets)`, of the linear part, so that no interval vanishes or explodes.
        curves: For each target, `(2, points)`: ascending outputs, and the curve's value at each.
    """

    weight: np.ndarray
    bias: np.ndarray
    bounds: np.ndarray
    curves: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def fit(cls, x: Tensor, outputs: Tensor, errors: np.ndarray) -> "ErrorScale":
        """Fit it to `(rows, targets)` of absolute errors, with NaN for gaps."""
        logs, curves = np.zeros(errors.shape), []
        for own, output, error in zip(logs.T, outputs.numpy().T, errors.T, strict=True):
            known = ~np.isnan(error)
            curves.append(_curve(output[known], error[known]))
            relative = error[known] / np.exp(np.interp(output[known], *curves[-1]))
            own[known] = np.log(relative + 0.3)
            own[known] -= own[known].sum() / max(known.sum(), 1)
        features = _features(x, outputs)
        # As if all of the features together could explain a fifth of the errors' variance.
        penalty = 4 * float((features * features).sum()) / len(logs) + 1
        ridge = Ridge(penalty).fit(features, logs)
        weight, bias = ridge.coef_.reshape(len(curves), -1).T, np.ravel(ridge.intercept_)
        low, high = np.quantile(features @ weight + bias, [0.01, 0.99], axis=0)
        return cls(weight, bias, np.array([low, high + 1]), curves)

    def __call__(self, x: Tensor, outputs: Tensor) -> np.ndarray:
        logs = (_features(x, outputs) @ self.weight + self.bias).clip(*self.bounds)
        for place, curve in enumerate(self.curves):
            logs[:, place] += np.interp(outputs[:, place].numpy(), *curve)
        return np.asarray(np.exp(logs))


@dataclass
class ErrorBands:
    """One target's validation errors over their `ErrorScale`, in bands of the prediction.

    Args:
        centres: `(bands,)`, ascending: each band's median prediction, encoded.
        errors: For each band, ascending and rounded away from 0. An error is positive where the
            truth lay above the prediction.
    """

    centres: np.ndarray
    errors: list[np.ndarray]

    @classmethod
    def of(
        cls, predictions: np.ndarray, errors: np.ndarray, weights: Weights
    ) -> "ErrorBands | None":
        """Sort `(rows,)` of errors into bands. With few rows there are none."""
        order = np.flatnonzero(~np.isnan(errors))
        if len(order) < _FEWEST_SIGNED:
            return None
        order = order[np.argsort(predictions[order], kind="stable")]
        order = order if weights is None else order[systematic_sample(weights[order], len(order))]
        bands = np.array_split(order, np.clip(len(order) // _BAND_ROWS, 1, _MOST_BANDS))
        centres = rounded_knots(np.array([np.median(predictions[band]) for band in bands], float))
        sizes = rounded(abs(errors), abs(errors) / 4, np.ceil)
        return cls(centres, [np.sort((np.sign(errors) * sizes)[band]) for band in bands])


def possible_range(y: np.ndarray) -> tuple[float, float]:
    """Judge from `(rows,)` of training targets which values the target cannot pass.

    >>> possible_range(np.array([3.0, 250, 17])), possible_range(np.array([0.2, 0.9]))
    ((0.0, inf), (0.0, 1.0))
    """
    if not len(y := y[~np.isnan(y)]):
        return -np.inf, np.inf
    low, high = 0.0 if y.min() >= 0 else -np.inf, 0.0 if y.max() <= 0 else np.inf
    for whole in (1.0, 100.0) if low == 0 else ():  # A share or a percentage, if it crowds its end.
        crowds = np.quantile(y, 0.95) >= 0.9 * whole or (whole == 1 and y.max() >= 0.8)
        high = whole if crowds and y.max() <= whole else high
    # A value at which many rows pile up, at the very end, is a floor or a ceiling.
    piled = [
        np.sum(y == end) >= max(MIN_ROWS_PER_STATISTIC, 0.02 * len(y)) for end in (y.min(), y.max())
    ]
    return float(y.min() if piled[0] else low), float(y.max() if piled[1] else high)


def _curve(outputs: np.ndarray, errors: np.ndarray) -> np.ndarray:
    if not len(errors):
        return np.zeros((2, 1))
    parts = np.array_split(outputs.argsort(), np.clip(len(errors) // _CURVE_ROWS, 1, _MOST_POINTS))
    sizes = np.array([errors[part].mean() for part in parts]) + 0.02 * errors.mean() + 1e-9
    return np.array([[outputs[part].mean() for part in parts], np.log(sizes)])


def _features(x: Tensor, outputs: Tensor) -> np.ndarray | sparse.csr_array:
    own = np.c_[outputs.numpy(), outputs.abs().numpy()]
    if x.is_sparse:
        return sparse.hstack([as_matrix(x), sparse.csr_array(own)], "csr")
    return np.c_[x.flatten(1).numpy(), x.flatten(1).abs().numpy(), own].astype(np.float64)
