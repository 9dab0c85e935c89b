"""Probabilities of a choice among classes: how honest they are, and how to make them so."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

_BINS = 10
_CHANCE_GAIN = 1.92  # In log likelihood. A useless parameter gains that much one time in twenty.


@dataclass
class Chances:
    """One choice that a model makes for each row: of its class, or of a label's no and yes.

    Args:
        name: The label, where there are several. Otherwise empty.
        classes: The names of what there is to choose from.
        p: `(rows, classes)`, the probability of each.
        chosen: `(rows,)`, the place of the one that is predicted.
        is_label: Whether the second class is known to be the one that is sought.
    """

    name: str
    classes: tuple[str, ...]
    p: np.ndarray
    chosen: np.ndarray
    is_label: bool = False

    def known(self, truth: np.ndarray) -> tuple["Chances", np.ndarray]:
        """Without the rows whose `truth` is NaN, and the others' as places."""
        rows = ~np.isnan(truth)
        kept = Chances(self.name, self.classes, self.p[rows], self.chosen[rows], self.is_label)
        return kept, truth[rows].astype(int)


def with_truths(each: Sequence[Chances], y: Tensor) -> list[tuple[Chances, np.ndarray]]:
    """Each choice on the rows where its answer in `y` is known, with those answers."""
    truths = y.reshape(len(y), -1).double().numpy().T
    return [chances.known(truth) for chances, truth in zip(each, truths, strict=False)]


def reliability(p: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By tenths of probability: what was claimed, how often it came true, and the number of rows.

    Of two classes the claim is the second's probability, and of more the likeliest's.
    """
    place = np.ones(len(p), int) if p.shape[1] == 2 else p.argmax(1)
    claimed = p[np.arange(len(p)), place]
    bins = (claimed * _BINS).astype(int).clip(max=_BINS - 1)
    rows, said, true = (np.bincount(bins, w) for w in (None, claimed, truth == place))
    return said[rows > 0] / rows[rows > 0], true[rows > 0] / rows[rows > 0], rows[rows > 0]


def calibration_error(each: Sequence[Chances], y: Tensor) -> float:
    """How far, on average, a probability is from how often it comes true.

    >>> p = np.array([[0.25, 0.75]] * 4)
    >>> calibration_error([Chances("", ("a", "b"), p, p.argmax(1))], torch.tensor([1, 1, 0, 0]))
    0.25
    """
    curves = [reliability(c.p, truth) for c, truth in with_truths(each, y) if len(truth)]
    errors = [np.average(abs(said - true), weights=rows) for said, true, rows in curves]
    return float(np.mean(errors or [np.nan]))


def fit_calibration(logits: Tensor, y: Tensor, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The temperature, and offsets that undo the classes' `weights` in the loss.

    Args:
        logits: `(rows, classes)`, of rows that training has not seen.
        y: `(rows,)` of classes.
    """
    undo, (rows, classes) = -torch.from_numpy(np.log(weights)), logits.shape
    if rows < 2 or classes < 2:
        return 1.0, undo.numpy()

    @torch.enable_grad()
    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        point = torch.tensor(values, requires_grad=True)
        moved = logits.double() / point[0].exp() + point[1] * undo
        # Platt's smoothing, or rows that are all right would call for certainty.
        total = torch.nn.functional.cross_entropy(
            moved, y.long(), reduction="sum", label_smoothing=2 / (rows + 2)
        )
        return total.item(), torch.autograd.grad(total, point)[0].numpy()

    start = np.array([0.0, 1])
    best = minimize(loss, start, jac=True, bounds=[(-2, 3), (0, 2)])
    point = best.x if loss(start)[0] - best.fun > _CHANCE_GAIN else start
    return float(np.exp(point[0])), point[1] * undo.numpy()
