"""What a search receives about one layer."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class WatchedLayer:
    """One `nn.Linear` of your model, as `wire` or `Wire` recorded it on some batches.

    A custom search is any callable that takes one and returns an `(out_features, in_features)`
    array: a boolean mask, or scores. The highest scores are kept, at least one for each output.

    Args:
        name: The layer's name in the model.
        weight: Its current weight, `(out_features, in_features)`.
        inputs: Its inputs, `(rows, in_features)`. Each token that is not padding is a row.
        errors: The loss's gradients at its outputs, `(rows, out_features)`, or zeros without a
            loss.
        connections: The number of connections that `density` allows.
        random: A seeded generator.

    >>> def by_gradient(layer):
    ...     return abs(layer.errors.T @ layer.inputs)
    >>> ones, random = np.ones((5, 5)), np.random.default_rng(0)
    >>> by_gradient(WatchedLayer("body.0", ones[:2, :3], ones[:, :3], ones[:, :2], 4, random)).shape
    (2, 3)
    """

    name: str
    weight: np.ndarray
    inputs: np.ndarray
    errors: np.ndarray
    connections: int
    random: np.random.Generator
