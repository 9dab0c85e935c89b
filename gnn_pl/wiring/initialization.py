"""Telling trained weights from randomly initialised ones."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from gnn_pl.wiring.layer_types import matrix_of, mixes_units

_MAX_SIDE = 1024  # Of a larger matrix, only the top left corner is tested.


def untrained_layers(model: nn.Module, names: Iterable[str]) -> set[str]:
    """Find the named layers that are untrained and have no trained layer after them."""
    untrained = set[nn.Module]()
    layers: list[Any] = [layer for layer in model.modules() if mixes_units(layer)]
    for layer in reversed(layers):
        if not nn.parameter.is_lazy(layer.weight):
            if looks_trained(matrix_of(layer)):
                break
            untrained.add(layer)
    return {name for name in names if model.get_submodule(name) in untrained}


def looks_trained(matrix: Tensor) -> bool:
    """Test whether a matrix is unlike one of independent random entries. Zeros are ignored.

    >>> looks_trained(torch.randn(60, 40)), looks_trained(torch.randn(60, 40) + 0.5)
    (False, True)
    """
    matrix = matrix[:_MAX_SIDE, :_MAX_SIDE].float().cpu()
    entries = matrix[matrix != 0]
    if len(entries) < 16 or not entries.std() > 0:
        return False
    entries = entries / entries.square().mean().sqrt()
    # A low kurtosis shows a uniform initialisation, whose bound trained weights soon exceed.
    is_uniform = entries.pow(4).mean() < 2.15 and len(entries) >= 200
    if is_uniform and entries.abs().max() > 3**0.5 * (1 + 2 / len(entries) ** 0.5):
        return True
    # The largest singular value of a random matrix lies at the Marchenko-Pastur edge.
    edge = matrix.square().mean().sqrt() * sum(side**0.5 for side in matrix.shape)
    margin = 1 + 3 / len(entries) ** (1 / 3)
    return bool(torch.linalg.matrix_norm(matrix, 2) > margin * edge)
