"""How much a trained network depends on each input, measured on validation rows."""

import numpy as np
import torch
from torch import Tensor, nn

from gnn_pl.core.sparse_batch import with_values
from gnn_pl.core.tasks.losses import Energy
from gnn_pl.data.batches import Batches
from gnn_pl.data.module import DataModule
from gnn_pl.inference.explainer import Explainer

MOST_PERMUTED, _ALWAYS_PERMUTED = 1000, 100
_MOST_WORK = 20_000_000  # For a table, features times weights.
_ROWS = 512


def rank_used_inputs(network: nn.Module, data: DataModule) -> tuple[dict[str, float], str]:
    """Each connected feature's importance, highest first, and the name of the method.

    A feature is a table's column with all of its inputs, or else an input, such as a word. Its
    importance is the rise in the loss when its values are shuffled among the rows.
    """
    inputs, energy = data.train.inputs, data.train.task.loss
    names, owners, most = list(inputs.names), np.arange(len(inputs)), MOST_PERMUTED
    if inputs.columns and inputs.kind != "words":
        features = Explainer(network, data.train.task, data.preprocessor, None)
        names, owners = features.names, features.owners
        weights = sum(weight.numel() for weight in network.parameters())
        most = min(most, max(_MOST_WORK // weights, _ALWAYS_PERMUTED))
    if len(names) < most:
        rises, method = _by_permutation(network, energy, data, owners), "permutation"
    else:
        rises = np.bincount(owners, _by_gradient(network, energy, data))
        method = "a gradient estimate"
    used = np.unique(owners[getattr(network, "connected_inputs", lambda: slice(None))()])
    return {names[i]: float(rises[i]) for i in used[np.argsort(-rises[used], stable=True)]}, method


@torch.no_grad()
def _by_permutation(
    network: nn.Module, energy: Energy, data: DataModule, owners: np.ndarray
) -> np.ndarray:
    # Few rows are repeated, so that each meets several other rows' values.
    random = np.random.default_rng(0)
    rows = data.val.take(np.resize(data.val.order(random), _ROWS))
    x, y = data.preprocessor.scaling(rows.x).to_dense(), torch.from_numpy(rows.task.encode(rows.y))

    def loss() -> Tensor:
        return energy(network(x.to_sparse() if data.is_sparse else x), y).mean()

    others, plain = x[random.permutation(_ROWS)], loss()
    rises = np.zeros(owners.max() + 1)
    for feature in range(len(rises)):
        j = np.flatnonzero(owners == feature)
        own, x[:, j] = x[:, j], others[:, j]
        rises[feature], x[:, j] = loss() - plain, own
    return rises


@torch.enable_grad()
def _by_gradient(network: nn.Module, energy: Energy, data: DataModule) -> np.ndarray:
    """To second order, with the squared gradient for the curvature. A word is taken out instead."""
    total = torch.zeros(len(data.train.inputs))
    for x, y in Batches(data.val.evened(), data.preprocessor.scaling, _ROWS):
        values: Tensor = (x.values() if x.is_sparse else x).requires_grad_()
        outputs = network(with_values(x, values) if x.is_sparse else values)
        (slope,) = torch.autograd.grad(energy(outputs, y).sum(), values)
        values = values.detach()
        if x.is_sparse:
            total.index_add_(0, x.indices()[1], (slope * values) ** 2)
        else:
            moves = (values - values.mean(0)) ** 2 + values.var(0, correction=0)
            total += (slope**2 * moves).sum(0)
    return (total / (2 * len(data.val))).numpy()
