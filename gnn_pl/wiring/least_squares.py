"""Least squares on a layer's recorded rows, to choose its inputs and refit their weights."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gnn_pl.wiring.layer_types import matrix_of

_DAMPING = 0.01  # The ridge penalty on changing a weight, as a share of the mean input variance.
_REMOVED_PER_ROUND = 0.06  # The share of the remaining units that one round removes.
_ADMM_ROUNDS, _PRUNING_ROUNDS = 24, 16  # The mask is fixed after the pruning rounds.
_MIN_MEMORY_LIMIT = 2**27  # In bytes, for the recordings of one chunk of layers.


class Moments:
    """Weighted first and second moments of a layer's inputs and its regression targets.

    They are `centred` if the layer has a bias, which then fits the means.
    """

    def __init__(self, centred: bool) -> None:
        self.centred, self.rows, self.total = centred, 0, 0.0

    def add(self, inputs: Tensor, weights: Tensor, targets: Tensor | None = None) -> None:
        """Add inputs `(rows, features)`, row weights `(rows,)` and targets `(rows, outputs)`."""
        targets = inputs[:, :0] if targets is None else targets
        if not self.rows:
            # Sums of deviations from a first mean stay accurate in float32.
            self._origin = inputs.mean(0) * self.centred
            self._sum, self._target_sum = inputs.new_zeros(inputs.shape[1]), 0 * targets.sum(0)
            self._square = inputs.new_zeros(inputs.shape[1], inputs.shape[1])
            self._cross = inputs.new_zeros(inputs.shape[1], targets.shape[1])
        inputs = inputs - self._origin
        weighted = (inputs * weights[:, None]).T
        self._square.addmm_(weighted, inputs)
        self._cross.addmm_(weighted, targets)
        self._sum += weighted.sum(1)
        self._target_sum += weights @ targets
        self.rows, self.total = self.rows + len(inputs), self.total + float(weights.sum())

    def covariance(self) -> Tensor:
        """Return the inputs' damped covariance, `(features, features)`."""
        mean = self._sum / self.total * self.centred
        covariance = (self._square / self.total).addr_(mean, mean, alpha=-1)
        covariance.diagonal().add_(_DAMPING * covariance.diagonal().mean() + 1e-20)
        return covariance

    def correction(self) -> Tensor:
        """Return `(outputs, features)`: the weights that best predict the targets."""
        mean = self._sum / self.total * self.centred
        cross = (self._cross / self.total).addr_(mean, self._target_sum / self.total, alpha=-1)
        return torch.cholesky_solve(cross, torch.linalg.cholesky(self.covariance())).T

    def offset(self, correction: Tensor) -> Tensor:
        """Return the best bias, `(outputs,)`, for the weights `correction`."""
        return self._target_sum / self.total - correction @ (self._origin + self._sum / self.total)


class Ranking(NamedTuple):
    """The `order` in which a layer's input units are removed, and the `errors` that each adds."""

    order: Tensor
    errors: Tensor


def rank_units(covariance: Tensor, weights: Tensor, block: int) -> Ranking:
    """Rank units by removing them in rounds, first those that the others can best replace.

    This is Optimal Brain Surgeon (Hassibi and Stork 1993) for whole units: after each round, the
    remaining weights move so that the squared error of the layer's outputs is minimal.

    Args:
        covariance: The covariance of the layer's inputs, `(features, features)`.
        weights: `(outputs, features)`, scaled so that all outputs matter equally.
        block: The number of consecutive features that make one unit, such as a head.
    """
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance.cpu().double()))
    weights, within = weights.T.cpu().double(), torch.arange(block)
    remaining, order, errors = torch.arange(len(weights) // block), [], []
    while count := len(remaining):
        unit_weights = weights.reshape(count, block, -1)
        blocks = inverse.reshape(count, block, count, block).diagonal(dim1=0, dim2=2).movedim(2, 0)
        scores = (unit_weights * torch.linalg.solve(blocks, unit_weights)).sum((1, 2))
        ranked, n_removed = scores.argsort(stable=True), max(round(_REMOVED_PER_ROUND * count), 1)
        removed, kept = ranked[:n_removed], ranked[n_removed:].sort().values
        out, stay = ((units[:, None] * block + within).flatten() for units in (removed, kept))
        factor = torch.linalg.cholesky(inverse[out][:, out])
        lost = torch.linalg.solve_triangular(factor, weights[out], upper=False)
        shared = torch.linalg.solve_triangular(factor, inverse[out][:, stay], upper=False)
        weights = weights[stay].addmm_(shared.T, lost, alpha=-1)
        inverse = inverse[stay[:, None], stay].addmm_(shared.T, shared, alpha=-1)
        order.append(remaining[removed])
        error = float(lost.square().sum()) / n_removed
        errors.append(torch.full((n_removed,), error, dtype=torch.float64))
        remaining = remaining[kept]
    return Ranking(torch.cat(order), torch.cat(errors))


def sparse_fit(
    covariance: Tensor, weights: Tensor, connections: int, allowed: Tensor
) -> tuple[Tensor, Tensor]:
    """Find a sparse matrix whose outputs are close to those of `weights`.

    It alternates least squares with keeping the largest weights, while the density falls
    (ADMM, as in Boža 2024).

    Args:
        covariance, weights: As for `rank_units`.
        connections: How many to keep. Each output keeps at least one.
        allowed: `(outputs, features)`, false where there may be no connection.

    Returns:
        The mask and the new weights, `(outputs, features)` each.
    """
    scale = covariance.diagonal().sqrt()
    correlation, fitted = covariance / scale / scale[:, None], weights * scale
    target = fitted @ correlation
    correlation.diagonal().add_(1)
    inverse, dual = torch.cholesky_inverse(torch.linalg.cholesky(correlation)), 0 * fitted
    for number in range(1, _ADMM_ROUNDS + 1):
        if number <= _PRUNING_ROUNDS:
            surplus = (int(allowed.sum()) - connections) * (1 - number / _PRUNING_ROUNDS) ** 3
            sizes = (fitted + dual).abs().where(allowed, -1)
            sizes.scatter_(1, sizes.argmax(1, keepdim=True), torch.inf)
            largest = sizes.flatten().topk(connections + int(surplus), sorted=False).indices
            mask = torch.zeros_like(allowed).flatten().index_fill(0, largest, True).view_as(sizes)
        sparse = (fitted + dual) * mask
        dual += fitted - sparse
        fitted = (target + sparse - dual) @ inverse
    return mask, (fitted + dual) * mask / scale


def memory_chunks(
    model: nn.Module, layers: Mapping[str, nn.Module], rows: int | None = None
) -> Iterator[dict[str, nn.Module]]:
    """Split the layers into chunks whose recordings take at most a quarter of the model's size.

    A layer's recording is `rows` of its outputs or, if `rows` is `None`, its covariances.
    """
    limit = max(sum(weight.nbytes for weight in model.parameters()) // 4, _MIN_MEMORY_LIMIT)
    chunk: dict[str, nn.Module] = {}
    used = 0
    for name, layer in layers.items():
        outputs, features = matrix_of(layer).shape
        size = 4 * (rows * outputs if rows else features**2 + outputs**2)
        if chunk and used + size > limit:
            yield chunk
            chunk, used = {}, 0
        chunk[name], used = layer, used + size
    yield chunk
