"""How much a trained network depends on each input, measured on validation rows."""

import numpy as np
import torch
from torch import Tensor, nn

from gnn_pl.core.sparse_batch import with_values
from gnn_pl.core.tasks.losses import Energy
from gnn_pl.data.module import DataModule

MOST_PERMUTED = 1000
_ROWS = 512


def rank_used_inputs(network: nn.Module, data: DataModule) -> tuple[dict[str, float], str]:
    """Each connected input's importance, highest first, and the name of the method.

    Importance is the rise in the loss when the input's values are shuffled among the rows.
    """
    names, energy = data.train.inputs.names, data.train.task.loss
    if len(names) < MOST_PERMUTED:
        rises, method = _by_permutation(network, energy, data), "permutation"
    else:
        rises, method = _by_gradient(network, energy, data), "a gradient estimate"
    used = getattr(network, "connected_inputs", lambda: np.arange(len(names)))()
    return {names[i]: float(rises[i]) for i in used[np.argsort(-rises[used], stable=True)]}, method


@torch.no_grad()
def _by_permutation(network: nn.Module, energy: Energy, data: DataModule) -> np.ndarray:
    # Few rows are repeated, so that each meets several other rows' values.
    random = np.random.default_rng(0)
    rows = data.val.take(np.resize(random.permutation(len(data.val)), _ROWS))
    x, y = data.preprocessor.scaling(rows.x).to_dense(), torch.from_numpy(rows.task.encode(rows.y))
    others, plain = x[random.permutation(_ROWS)], energy(network(x), y).mean()
    rises = np.zeros(x.shape[1])
    for j in range(x.shape[1]):
        own, x[:, j] = x[:, j].clone(), others[:, j]
        rises[j], x[:, j] = energy(network(x), y).mean() - plain, own
    return rises


@torch.enable_grad()
def _by_gradient(network: nn.Module, energy: Energy, data: DataModule) -> np.ndarray:
    """To second order, with the squared gradient for the curvature. A word is taken out instead."""
    total = torch.zeros(len(data.train.inputs))
    for x, y in data.val_dataloader():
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
