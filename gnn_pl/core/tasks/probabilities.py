"""Probabilities of a choice among classes: how honest they are, and how to make them so."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

from gnn_pl.core.tasks.ranking import Weights

_BINS, _FOLDS = 10, 5
_SURE = 1.65  # Standard errors: chance gets there one time in twenty.
_CHANCE_GAIN = 1.92  # In log likelihood. A useless parameter gains that much one time in twenty.


@dataclass
class ClassProbabilities:
    """One choice that a model makes for each row: of its class, or of a label's no and yes.

    Args:
        name: The label, where there are several. Otherwise empty.
        classes: The names of what there is to choose from.
        p: `(rows, classes)`, the probability of each.
        chosen: `(rows,)`, the place of the one that is predicted.
        is_label: Whether the second class is known to be the one that is sought.
        weights: `(rows,)`, how much each row counts, if they differ.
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

    def known(self, truth: np.ndarray, weights: Weights) -> tuple["ClassProbabilities", np.ndarray]:
        """Without the rows whose `truth` is NaN, and the others' as places."""
        rows = ~np.isnan(truth)
        own = None if weights is None else weights[rows]
        kept = replace(self, p=self.p[rows], chosen=self.chosen[rows], weights=own)
        return kept, truth[rows].astype(int)


def with_known_targets(
    each: Sequence[ClassProbabilities], y: Tensor, weights: Weights = None
) -> list[tuple[ClassProbabilities, np.ndarray]]:
    """Each choice on the rows where its answer in `y` is known, with those answers."""
    truths = y.reshape(len(y), -1).double().numpy().T
    return [chances.known(truth, weights) for chances, truth in zip(each, truths, strict=False)]


def reliability_curve(
    p: np.ndarray, truth: np.ndarray, weights: Weights = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By tenths of probability: what was claimed, how often it came true, and the number of rows.

    Of two classes the claim is the second's probability, and of more the likeliest's.
    """
    place = np.ones(len(p), int) if p.shape[1] == 2 else p.argmax(1)
    claimed = p[np.arange(len(p)), place]
    bins = (claimed * _BINS).astype(int).clip(max=_BINS - 1)
    counts = np.ones(len(p)) if weights is None else weights
    rows, said, true = (np.bincount(bins, counts * v) for v in (1, claimed, truth == place))
    return said[rows > 0] / rows[rows > 0], true[rows > 0] / rows[rows > 0], rows[rows > 0]


def calibration_error(
    each: Sequence[ClassProbabilities], y: Tensor, weights: Weights = None
) -> float:
    """How far, on average, a probability is from how often it comes true.

    >>> p = np.array([[0.25, 0.75]] * 4)
    >>> target = ClassProbabilities("", ("a", "b"), p, p.argmax(1))
    >>> calibration_error([target], torch.tensor([1, 1, 0, 0]))
    0.25
    """
    pairs = with_known_targets(each, y, weights)
    curves = [reliability_curve(c.p, truth, c.weights) for c, truth in pairs if len(truth)]
    errors = [np.average(abs(said - true), weights=rows) for said, true, rows in curves]
    return float(np.mean(errors or [np.nan]))


def fit_calibration(logits: Tensor, y: Tensor, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The temperature, and offsets that undo the classes' `weights` in the loss.

    The fit stands only if, in cross-validation, it lowers the log loss of rows that it was not
    fitted to by more than chance would. Otherwise the temperature is 1.

    Args:
        logits: `(rows, classes)`, of rows that training has not seen.
        y: `(rows,)` of classes.
    """
    undo, plain = -torch.from_numpy(np.log(weights)), np.array([0.0, 1])
    # A row that its weight has repeated is one row, and in one fold.
    rows = np.unique(logits.numpy(force=True), axis=0, return_inverse=True)[1]
    if rows.max(initial=0) < _FOLDS or logits.shape[1] < 2:
        return 1.0, undo.numpy()

    def losses(point: Tensor, part: np.ndarray, smoothing: float = 0) -> Tensor:
        moved = logits[part].double() / point[0].exp() + point[1] * undo
        return F.cross_entropy(moved, y[part].long(), reduction="none", label_smoothing=smoothing)

    def fitted(part: np.ndarray) -> Tensor:
        @torch.enable_grad()
        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            point = torch.tensor(values, requires_grad=True)
            # Platt's smoothing, or rows that are all right would call for certainty.
            total = losses(point, part, 2 / (int(part.sum()) + 2)).sum()
            return total.item(), torch.autograd.grad(total, point)[0].numpy()

        return torch.from_numpy(minimize(loss, plain, jac=True, bounds=[(-2, 3), (0, 2)]).x)

    gains: np.ndarray = np.zeros(len(rows))
    for held in (rows % _FOLDS == fold for fold in range(_FOLDS)):
        gains[held] = losses(torch.from_numpy(plain), held) - losses(fitted(~held), held)
    gains = np.bincount(rows, gains)
    if gains.sum() <= max(_CHANCE_GAIN, _SURE * gains.std() * len(gains) ** 0.5):
        return 1.0, undo.numpy()
    point = fitted(rows >= 0).numpy()
    return float(np.exp(point[0])), point[1] * undo.numpy()
