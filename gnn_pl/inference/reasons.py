"""Explanations: integrated gradients, summed by feature, and their columns in a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnn_pl.core.sparse_batch import as_matrix, with_values

STEPS = 32
NO_REASON = "none: a typical row gets the same decision"


@dataclass
class Explanation:
    """How much each column adds to each row's prediction, compared with a typical training row.

    A row's `base_values` and `values` add up to its probability, or to its predicted number. From
    `TrainedModel.terms`, the features are terms, and they add up to the sum before the link.

    Args:
        values: `(rows, features)`, the effects.
        base_values: `(rows,)`, the mean prediction for the training rows.
        data: `(rows, features)`, each value as it was given.
        feature_names: The columns. Each word of a text, and each feature of a molecule, is one too.
        explained: `(rows,)`, the class, label or target that each row's effects are on.

    >>> from gnn_pl import MLP, Run, Toy
    >>> model = Run(data=Toy(), progress=False).fit(MLP, max_epochs=1)
    >>> why = model.explain([[2, 2, 0]])
    >>> total = why.base_values + why.values.sum(1)
    >>> why.feature_names, np.allclose(total, model.predict_proba([[2, 2, 0]])[:, 1], atol=1e-5)
    (['x0', 'x1', 'x2'], True)
    """

    values: np.ndarray
    base_values: np.ndarray
    data: np.ndarray
    feature_names: list[str]
    explained: np.ndarray

    def to_shap(self) -> Any:
        """Convert to a `shap.Explanation`, for shap's plots. This needs `pip install shap`."""
        import shap

        arrays = self.values, self.base_values, self.data
        return shap.Explanation(*arrays, feature_names=self.feature_names)


def integrated_gradients(
    predict: Callable[[Tensor], Tensor], x: Tensor, start: Tensor
) -> tuple[Any, np.ndarray]:
    """Compute `(rows, inputs)` effects, sparse if `x` is, and the `(rows,)` start predictions.

    Args:
        predict: Maps a batch to `(rows,)` predictions.
        start: Where each row's path starts, in the shape of `x` or of its stored entries.
    """
    end = x.values() if x.is_sparse else x

    def at(values: Tensor) -> Tensor:
        return predict(with_values(x, values) if x.is_sparse else values)

    gradients = torch.zeros_like(end)
    with torch.enable_grad():
        for step in range(STEPS):
            point = torch.lerp(start, end, (step + 0.5) / STEPS).requires_grad_()
            gradients += torch.autograd.grad(at(point).sum(), point)[0]
    with torch.no_grad():
        base, final = at(start).double().numpy(), at(end).double().numpy()
    effects = (gradients * (end - start) / STEPS).double()
    effects = as_matrix(with_values(x, effects) if x.is_sparse else effects.flatten(1))
    # Finite steps leave an error at each ReLU's kink. Spread it by size, so that the sum is exact.
    residual = (final - base - effects.sum(1)) / abs(effects).sum(1).clip(min=1e-300)
    return effects + abs(effects) * residual[:, None], base


def rebased(effects: np.ndarray, old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move `(rows,)` baselines, and spread the difference over each row's effects by their size.

    A row without any effect keeps its baseline.
    """
    sizes = abs(effects).sum(1)
    new = np.where(sizes > 1e-9, new, old)
    return effects + abs(effects) * ((old - new) / sizes.clip(min=1e-300))[:, None], new


def sum_by_feature(effects: Any, owners: np.ndarray, count: int) -> np.ndarray:
    """Sum the inputs' effects into `(rows, count)`. `owners` holds each input's feature."""
    size = len(owners)
    total = effects @ sparse.csr_array((np.ones(size), (np.arange(size), owners)), (size, count))
    return np.asarray(total.toarray() if sparse.issparse(total) else total)


def reason_columns(
    why: Explanation, count: int, name_only: Sequence[bool], signs: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return the largest effects as `reason_1`, `effect_1` and so on, with the rest and baseline.

    Args:
        name_only: For each feature, whether to leave out its value, as for a word.
        signs: `(rows,)` of 1 or -1. If given, only effects of that sign are reasons.
    """
    columns, rows = dict[str, np.ndarray](), np.arange(len(why.values))
    eligible = why.values if signs is None else why.values * (why.values * signs[:, None] > 0)
    order = np.argsort(-np.abs(eligible), axis=1, kind="stable")[:, :count]
    for rank, features in enumerate(order.T, 1):
        effects, values = eligible[rows, features], why.data[rows, features]
        reasons = [
            _reason_text(why.feature_names[feature], value, name_only[feature]) if effect else ""
            for feature, value, effect in zip(features, values, effects, strict=True)
        ]
        if rank == 1 and signs is not None:
            reasons = [reason or NO_REASON for reason in reasons]
        columns |= {f"reason_{rank}": np.array(reasons, str), f"effect_{rank}": effects}
    rest = why.values.sum(1) - np.take_along_axis(eligible, order, 1).sum(1)
    return columns | {"other_effects": rest, "baseline": why.base_values}


def _reason_text(name: str, value: Any, name_only: bool) -> str:
    if name_only:
        return name
    missing = value is None or value != value or not str(value).strip()
    return f"{name} is missing" if missing else f"{name} = {str(value).strip()[:60]}"
