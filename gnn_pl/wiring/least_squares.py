"""Least squares on a layer's recorded rows: which inputs to keep, and what their weights become."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gnn_pl.wiring.layer_types import matrix_of

_DAMPING = 0.01  # Of the inputs' mean variance. It holds a weight near its value in the model.
_ROUND = 0.06  # The share of the remaining units that one round of elimination removes.
_ROUNDS, _PRUNING_ROUNDS = 24, 16  # Of the search for single connections.
_LEAST_MEMORY = 2**27  # Bytes that the recordings of several layers may always take together.


class Moments:
    """Weighted means and products of a layer's inputs, and of the targets for its outputs.

    Args:
        centred: Whether the layer has a bias, which then takes care of the means.
    """

    def __init__(self, centred: bool) -> None:
        self.centred, self.rows, self.total = centred, 0, 0.0

    def add(self, inputs: Tensor, weights: Tensor, targets: Tensor | None = None) -> None:
        """Add `(rows, features)`, with `(rows,)` of weights and any `(rows, outputs)`."""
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
        """Return `(outputs,)`: the bias that best goes with these weights."""
        return self._target_sum / self.total - correction @ (self._origin + self._sum / self.total)


class Ranking(NamedTuple):
    """The `order` in which a layer's input units go, and the `errors` that each one adds."""

    order: Tensor
    errors: Tensor


def rank_units(covariance: Tensor, weights: Tensor, block: int) -> Ranking:
    """Remove units in rounds, each time those for which the others can best stand in.

    This is Optimal Brain Surgeon (Hassibi and Stork 1993) for whole units: after each round, the
    remaining weights move so that the squared error of the layer's outputs is least.

    Args:
        covariance: `(features, features)`, of the layer's inputs.
        weights: `(outputs, features)`, scaled so that all outputs matter alike.
        block: The number of consecutive features that make one unit, such as a head.
    """
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance.cpu().double()))
    weights, within = weights.T.cpu().double(), torch.arange(block)
    left, order, errors = torch.arange(len(weights) // block), [], []
    while count := len(left):
        own = weights.reshape(count, block, -1)
        blocks = inverse.reshape(count, block, count, block).diagonal(dim1=0, dim2=2).movedim(2, 0)
        scores = (own * torch.linalg.solve(blocks, own)).sum((1, 2))
        ranked, going = scores.argsort(stable=True), max(round(_ROUND * count), 1)
        gone, kept = ranked[:going], ranked[going:].sort().values
        out, stay = ((units[:, None] * block + within).flatten() for units in (gone, kept))
        factor = torch.linalg.cholesky(inverse[out][:, out])
        lost = torch.linalg.solve_triangular(factor, weights[out], upper=False)
        shared = torch.linalg.solve_triangular(factor, inverse[out][:, stay], upper=False)
        weights = weights[stay].addmm_(shared.T, lost, alpha=-1)
        inverse = inverse[stay[:, None], stay].addmm_(shared.T, shared, alpha=-1)
        order.append(left[gone])
        errors.append(torch.full((going,), float(lost.square().sum()) / going, dtype=torch.float64))
        left = left[kept]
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
    inverse, slack = torch.cholesky_inverse(torch.linalg.cholesky(correlation)), 0 * fitted
    for number in range(1, _ROUNDS + 1):
        if number <= _PRUNING_ROUNDS:
            spare = (int(allowed.sum()) - connections) * (1 - number / _PRUNING_ROUNDS) ** 3
            sizes = (fitted + slack).abs().where(allowed, -1)
            sizes.scatter_(1, sizes.argmax(1, keepdim=True), torch.inf)
            largest = sizes.flatten().topk(connections + int(spare), sorted=False).indices
            mask = torch.zeros_like(allowed).flatten().index_fill(0, largest, True).view_as(sizes)
        sparse = (fitted + slack) * mask
        slack += fitted - sparse
        fitted = (target + sparse - slack) @ inverse
    return mask, (fitted + slack) * mask / scale


def in_chunks(
    model: nn.Module, layers: Mapping[str, nn.Module], rows: int | None = None
) -> Iterator[dict[str, nn.Module]]:
    """Split layers into runs whose recordings take at most a quarter of the model's memory.

    Args:
        rows: If given, so many outputs of each layer are recorded, and otherwise its covariance.
    """
    limit = max(sum(weight.nbytes for weight in model.parameters()) // 4, _LEAST_MEMORY)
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
