"""Finding each input's most correlated inputs, in time that grows linearly with the inputs."""

import torch
from torch import Tensor

_LEAF = 128  # A leaf is this many correlated inputs, which share one list of candidate neighbours.
_LEAVES_SEARCHED = 10
_SKETCH = 512  # How many rows are used to sort the inputs into leaves.


def locality_order(signals: Tensor) -> Tensor:
    """Order the inputs so that each run of `_LEAF` is a cluster of correlated ones.

    Args:
        signals: `(inputs, rows)`, centred, and with a norm of at most 1 for each input.

    Returns:
        `(inputs,)`, a permutation.
    """

    def ordered(inputs: Tensor) -> Tensor:
        if len(inputs) <= _LEAF:
            return inputs
        points = signals[inputs, :_SKETCH]
        points = points - points.mean(0)
        along = points @ points[points.square().sum(1).argmax()]
        for _ in range(6):  # Power iteration finds the direction in which they differ most.
            along = points @ torch.nn.functional.normalize(along @ points, dim=0)
        inputs, half = inputs[along.argsort(stable=True)], -(-len(inputs) // _LEAF) // 2 * _LEAF
        return torch.cat([ordered(inputs[:half]), ordered(inputs[half:])])

    return ordered(torch.arange(len(signals)))


def nearest_inputs(signals: Tensor, count: int) -> Tensor:
    """Find each input's most correlated inputs, approximately.

    A leaf first searches the leaves that are most like it. Then it searches the neighbours of its
    inputs' neighbours, as in NN-descent (Dong et al. 2011).

    Args:
        signals: `(inputs, rows)`, as for `locality_order`, and in that order.
        count: How many neighbours to find for each input, counting itself.

    Returns:
        `(inputs, count)`. Each input comes first in its own row, and the others by correlation.
    """
    leaves = torch.arange(len(signals)).split(_LEAF)
    centres = torch.stack([signals[leaf].mean(0) for leaf in leaves])
    centres = torch.nn.functional.normalize(centres, dim=1)
    similar = (centres @ centres.T).topk(min(_LEAVES_SEARCHED, len(leaves))).indices

    def best(leaf: Tensor, candidates: Tensor) -> Tensor:
        candidates = torch.cat([leaf, candidates[~torch.isin(candidates, leaf)]])
        correlations = (signals[leaf] @ signals[candidates].T).fill_diagonal_(2)
        return candidates[correlations.topk(count).indices]

    def most_frequent(inputs: Tensor) -> Tensor:
        distinct, counts = inputs.unique(return_counts=True)
        return distinct[counts.argsort(descending=True, stable=True)[: _LEAF * _LEAVES_SEARCHED]]

    pairs = zip(leaves, similar, strict=True)
    found = torch.cat([best(leaf, torch.cat([leaves[i] for i in near])) for leaf, near in pairs])
    for leaf in leaves if len(leaves) > _LEAVES_SEARCHED else ():
        found[leaf] = best(leaf, most_frequent(found[found[leaf].unique()]))
    return found
