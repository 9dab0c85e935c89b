"""What a search is told of one layer."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class WatchedLayer:
    """One `nn.Linear` of your model, as `wire` or `Wire` saw it on some batches.

    A search of your own is any callable that takes one, and returns `(out_features, in_features)`:
    a mask of booleans, or scores, of which the highest are kept and one at least for each unit.

    Args:
        name: Its name in the module.
        weight: `(out_features, in_features)`, as it is now.
        inputs: `(rows, in_features)`, what it was fed. Each token but padding is a row.
        errors: `(rows, out_features)`, the gradient of your loss by its outputs, or zeros
            if the step gives no loss.
        connections: How many `density` allows it.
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
