"""How much a trained network depends on each input, measured on validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn

from gnn_pl.core.sparse_batch import with_values
from gnn_pl.core.tasks.losses import Energy
from gnn_pl.data.batches import Batches
from gnn_pl.data.module import DataModule
from gnn_pl.inference.explainer import Explainer
from gnn_pl.nn.network import Network

MAX_PERMUTED, _ALWAYS_PERMUTED = 1000, 100
_MAX_WORK = 20_000_000  # For a table, features times weights.
_ROWS = 512
_NEAR_DUPLICATE = 0.95  # The rank correlation from which two columns are shuffled together.
Member = tuple[nn.Module, DataModule]  # A network, and the data with its own validation rows.


@dataclass
class Importance:
    """The increase in the loss when a feature's values are shuffled among the rows.

    Args:
        margin: Half the width of its 95% interval, or NaN for an estimate from gradients.
        twins: The near-duplicate features that were shuffled with it, and share this value.
    """

    value: float
    margin: float = np.nan
    twins: tuple[str, ...] = ()

    @property
    def is_noise(self) -> bool:
        """Whether its interval reaches down to 0."""
        return bool(self.value <= self.margin)


def rank_used_inputs(
    network: nn.Module, data: DataModule, members: Sequence[Member] = ()
) -> tuple[dict[str, Importance], str]:
    """Give each connected feature's importance, and the name of the method.

    A feature is a table's column with all of its inputs, or else an input, such as a word. Features
    are sorted by importance, with those whose interval excludes 0 first.

    Args:
        members: An ensemble's members. Each is measured on its own validation rows.
    """
    inputs, loss = data.train.inputs, data.train.task.loss
    names, owners, limit = list(inputs.names), np.arange(len(inputs)), MAX_PERMUTED
    if inputs.columns and inputs.kind != "words":
        features = Explainer(network, data.train.task, data.preprocessor, None)
        names, owners = features.names, features.owners
        weights = sum(weight.numel() for weight in network.parameters())
        limit = min(limit, max(_MAX_WORK // weights, _ALWAYS_PERMUTED))
    if len(names) < limit:
        sets, method = _near_duplicates(data, owners), "permutation"
        increases = np.hstack(
            [_loss_increases(*pair, sets[owners]) for pair in members or [(network, data)]]
        )
        count = max(increases.shape[1], 2)
        margins = stats.t.ppf(0.975, count - 1) * increases.std(1) / (count - 1) ** 0.5
        found = [
            Importance(
                float(increases[own].mean()),
                float(margins[own]),
                tuple(names[j] for j in np.flatnonzero(sets == own) if j != i),
            )
            for i, own in enumerate(sets)
        ]
    else:
        estimates = np.bincount(owners, _by_gradient(network, loss, data))
        found, method = [Importance(value) for value in estimates.tolist()], "a gradient estimate"
    used = np.unique(owners[network.connected_inputs()] if isinstance(network, Network) else owners)
    order = sorted(used, key=lambda i: (found[i].is_noise, -found[i].value))
    return {names[i]: found[i] for i in order}, method


def _near_duplicates(data: DataModule, owners: np.ndarray) -> np.ndarray:
    """Number the features, with one number for those that nearly determine each other."""
    count = owners.max() + 1
    if data.train.inputs.kind != "numbers" or len(data.train) < 30:
        return np.arange(count)
    first_inputs = np.unique(owners, return_index=True)[1]
    x = data.train.sample(2000, np.random.default_rng(0)).x[:, first_inputs]
    ranks = stats.rankdata(x.toarray() if sparse.issparse(x) else x, axis=0)
    ranks -= ranks.mean(0)
    ranks /= np.linalg.norm(ranks, axis=0).clip(min=1e-12)
    correlated = abs(ranks.T @ ranks) > _NEAR_DUPLICATE
    return np.asarray(connected_components(correlated, directed=False)[1])


@torch.no_grad()
def _loss_increases(network: nn.Module, data: DataModule, owners: np.ndarray) -> np.ndarray:
    """Give `(features, rows)`: how much each validation row's loss grows."""
    # If there are few rows, they are repeated, so that each is shuffled several times.
    random = np.random.default_rng(0)
    drawn = np.resize(data.val.epoch_order(random), _ROWS)
    rows, places = data.val.take(drawn), np.unique(drawn, return_inverse=True)[1]
    x, y = data.preprocessor.scaling(rows.x).to_dense(), torch.from_numpy(rows.task.encode(rows.y))

    def losses() -> Tensor:
        return rows.task.loss(network(x.to_sparse() if data.is_sparse else x), y)

    shuffled, unshuffled, increases = x[random.permutation(_ROWS)], losses(), []
    for feature in range(owners.max() + 1):
        j = np.flatnonzero(owners == feature)
        own, x[:, j] = x[:, j], shuffled[:, j]
        increases.append(np.bincount(places, (losses() - unshuffled).numpy()))
        x[:, j] = own
    return np.array(increases) * (places.max() + 1) / _ROWS


@torch.enable_grad()
def _by_gradient(network: nn.Module, loss: Energy, data: DataModule) -> np.ndarray:
    """Estimate the importance from squared gradients. A word is removed instead of shuffled."""
    total = torch.zeros(len(data.train.inputs))
    for x, y in Batches(data.val.resampled(), data.preprocessor.scaling, _ROWS):
        values: Tensor = (x.values() if x.is_sparse else x).requires_grad_()
        outputs = network(with_values(x, values) if x.is_sparse else values)
        (gradient,) = torch.autograd.grad(loss(outputs, y).sum(), values)
        values = values.detach()
        if x.is_sparse:
            total.index_add_(0, x.indices()[1], (gradient * values) ** 2)
        else:
            squared_changes = (values - values.mean(0)) ** 2 + values.var(0, correction=0)
            total += (gradient**2 * squared_changes).sum(0)
    return (total / (2 * len(data.val))).numpy()
