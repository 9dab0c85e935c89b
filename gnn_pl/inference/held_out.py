"""What a model keeps of its data, to set thresholds and intervals and to give reasons."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from torch import Tensor

from gnn_pl.core.errors import InputError
from gnn_pl.core.sparse_batch import as_matrix
from gnn_pl.core.stored import from_stored, to_stored
from gnn_pl.core.tasks import Task

Seen = tuple[Tensor, Tensor, Tensor]  # Encoded rows, the network's outputs, and encoded targets.


@dataclass
class Spread:
    """How large a row's error is likely to be, beside other rows' errors.

    Its logarithm is linear in the inputs, the outputs and their sizes.

    Args:
        weight, bias: `(features, targets)` and `(targets,)`.
        bounds: `(2, targets)`, of the logarithm, so that no interval vanishes or explodes.
    """

    weight: np.ndarray
    bias: np.ndarray
    bounds: np.ndarray

    @classmethod
    def fit(cls, x: Tensor, outputs: Tensor, errors: np.ndarray) -> "Spread":
        """To `(rows, targets)` of absolute errors, with NaN for gaps."""
        masked = np.ma.masked_invalid(errors)
        logs = np.ma.log(masked + 0.3 * masked.mean(0) + 1e-9)
        logs = (logs - logs.mean(0)).filled(0)
        features = _features(x, outputs)
        # As if all of the features together could explain a fifth of the errors' variance.
        penalty = 4 * float((features * features).sum()) / len(logs) + 1
        ridge = Ridge(penalty).fit(features, logs)
        weight, bias = ridge.coef_.reshape(logs.shape[1], -1).T, np.ravel(ridge.intercept_)
        low, high = np.quantile(features @ weight + bias, [0.01, 0.99], axis=0)
        return cls(weight, bias, np.array([low, high + 1]))

    def __call__(self, x: Tensor, outputs: Tensor) -> np.ndarray:
        return np.exp((_features(x, outputs) @ self.weight + self.bias).clip(*self.bounds))


def _features(x: Tensor, outputs: Tensor) -> np.ndarray | sparse.csr_array:
    own = np.c_[outputs.numpy(), outputs.abs().numpy()]
    if x.is_sparse:
        return sparse.hstack([as_matrix(x), sparse.csr_array(own)], "csr")
    return np.c_[x.flatten(1).numpy(), x.flatten(1).abs().numpy(), own].astype(np.float64)


@dataclass
class HeldOut:
    """No row's inputs are among it.

    Args:
        outputs, y: The network's outputs on validation rows, and their encoded targets.
        average: The mean of the encoded training rows, from which reasons are measured.
        spread, misses: For numbers: each validation row's absolute error over its spread.
    """

    outputs: Tensor
    y: Tensor
    average: Tensor | None
    spread: Spread | None = None
    misses: np.ndarray | None = None

    @classmethod
    def of(cls, task: Task, train: Seen, val: Seen) -> "HeldOut":
        """The spread is fitted on training rows, or the validation rows could not test it."""
        found = cls(*val[1:], None if train[0].is_sparse else train[0].float().mean(0))
        numbers = not task.has_classes and not task.chances(val[1])
        if numbers and task.activate(val[1]).shape == val[2].shape:
            errors = [(task.activate(outputs) - y).abs().numpy() for _, outputs, y in (train, val)]
            found.spread = Spread.fit(*train[:2], errors[0])
            found.misses = errors[1] / found.spread(*val[:2])
        return found

    def describe(self) -> dict[str, Any]:
        return dict(to_stored(vars(self) | {"spread": self.spread and vars(self.spread)}))

    @classmethod
    def described(cls, about: dict[str, Any]) -> "HeldOut":
        about = from_stored(about)
        return cls(**about | {"spread": about["spread"] and Spread(**about["spread"])})


def require_held_out(held_out: HeldOut | None, purpose: str) -> HeldOut:
    if held_out is None:
        raise InputError(
            f"{purpose} is set on validation rows, and this model has kept none: it is from "
            "release 0.1, an unfinished run, or a Trainer of your own. To add them without "
            "training again, remove its run's metrics.json and run gnn-train resume=RUN."
        )
    return held_out
