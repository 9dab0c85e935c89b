"""Class probabilities, their calibration error, and temperature scaling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gnn_pl.core.tasks.ranking import Weights

_BINS, _FOLDS = 10, 5
_Z_LIMIT = 1.65  # Standard errors, for a one-sided test at 5%.
_CHANCE_GAIN = 1.92  # In log likelihood. A useless parameter gains that much one time in twenty.


@dataclass
class ClassProbabilities:
    """The predicted probabilities of one target's classes. A label's classes are no and yes.

    Args:
        name: The label's name, if there are several. Otherwise it is empty.
        classes: The names of the classes.
        p: `(rows, classes)`, the probability of each class.
        chosen: `(rows,)`, the index of the predicted class.
        is_label: Whether the target is a label, whose second class is the positive one.
        weights: `(rows,)` sample weights, if there are any.
    """

    name: str
    classes: tuple[str, ...]
    p: np.ndarray
    chosen: np.ndarray
    is_label: bool = False
    weights: Weights = None

    def chosen_names(self) -> np.ndarray:
        """Return `(rows,)`, the name of each row's predicted class."""
        return np.asarray(np.array(self.classes)[self.chosen])


def with_known_targets(
    targets: Sequence[ClassProbabilities], y: Tensor, weights: Weights = None
) -> list[tuple[ClassProbabilities, np.ndarray]]:
    """For each target, keep the rows where `y` is not missing, with their true classes."""
    pairs = []
    for target, truth in zip(targets, y.reshape(len(y), -1).double().numpy().T, strict=False):
        rows = ~np.isnan(truth)
        kept = replace(target, p=target.p[rows], chosen=target.chosen[rows])
        kept.weights = None if weights is None else weights[rows]
        pairs.append((kept, truth[rows].astype(int)))
    return pairs


def reliability_curve(
    p: np.ndarray, truth: np.ndarray, weights: Weights = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean probability, the observed frequency and the row count in each of ten bins.

    With two classes the second class's probability is used, and with more the likeliest class's.
    """
    index = np.ones(len(p), int) if p.shape[1] == 2 else p.argmax(1)
    predicted = p[np.arange(len(p)), index]
    bins = (predicted * _BINS).astype(int).clip(max=_BINS - 1)
    counts = np.ones(len(p)) if weights is None else weights
    rows, total, hits = (np.bincount(bins, counts * v) for v in (1, predicted, truth == index))
    return total[rows > 0] / rows[rows > 0], hits[rows > 0] / rows[rows > 0], rows[rows > 0]


def calibration_error(
    targets: Sequence[ClassProbabilities], y: Tensor, weights: Weights = None
) -> float:
    """Compute the expected calibration error: the mean gap between probability and frequency.

    >>> p = np.array([[0.25, 0.75]] * 4)
    >>> target = ClassProbabilities("", ("a", "b"), p, p.argmax(1))
    >>> calibration_error([target], torch.tensor([1, 1, 0, 0]))
    0.25
    """
    pairs = with_known_targets(targets, y, weights)
    curves = [reliability_curve(c.p, truth, c.weights) for c, truth in pairs if len(truth)]
    errors = [np.average(abs(p - observed), weights=rows) for p, observed, rows in curves]
    return float(np.mean(errors or [np.nan]))


def fit_calibration(logits: Tensor, y: Tensor, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Fit a temperature, and offsets that undo the classes' `weights` in the loss.

    The fit is kept only if, in cross-validation, it lowers the log loss of rows that it was not
    fitted to by more than chance would. Otherwise the temperature is 1.

    Args:
        logits: `(rows, classes)`, from rows that training has not seen.
        y: `(rows,)` of classes.
    """
    from scipy.optimize import minimize

    undo, initial = -torch.from_numpy(np.log(weights)), np.array([0.0, 1])
    # Copies of a row, from sampling by weight, count as one row and share a fold.
    rows = np.unique(logits.numpy(force=True), axis=0, return_inverse=True)[1]
    if rows.max(initial=0) < _FOLDS or logits.shape[1] < 2:
        return 1.0, undo.numpy()

    def losses(point: Tensor, part: np.ndarray, smoothing: float = 0) -> Tensor:
        scaled = logits[part].double() / point[0].exp() + point[1] * undo
        return F.cross_entropy(scaled, y[part].long(), reduction="none", label_smoothing=smoothing)

    def fitted(part: np.ndarray) -> Tensor:
        @torch.enable_grad()
        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            point = torch.tensor(values, requires_grad=True)
            # Without Platt's label smoothing, error-free rows would drive the temperature to 0.
            total = losses(point, part, 2 / (int(part.sum()) + 2)).sum()
            return total.item(), torch.autograd.grad(total, point)[0].numpy()

        return torch.from_numpy(minimize(loss, initial, jac=True, bounds=[(-2, 3), (0, 2)]).x)

    gains: np.ndarray = np.zeros(len(rows))
    for test in (rows % _FOLDS == fold for fold in range(_FOLDS)):
        gains[test] = losses(torch.from_numpy(initial), test) - losses(fitted(~test), test)
    gains = np.bincount(rows, gains)
    if gains.sum() <= max(_CHANCE_GAIN, _Z_LIMIT * gains.std() * len(gains) ** 0.5):
        return 1.0, undo.numpy()
    point = fitted(rows >= 0).numpy()
    return float(np.exp(point[0])), point[1] * undo.numpy()
