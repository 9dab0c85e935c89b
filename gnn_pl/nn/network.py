"""What training and analysis may ask of a network, beyond its forward pass."""

from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from gnn_pl.core.errors import InputError


class RateFactors(NamedTuple):
    """Multipliers of the learning rate and the weight decay, for one part of a network."""

    lr: float = 1
    weight_decay: float = 1


class Network(nn.Module):
    """The base of our networks. A user's plain `nn.Module` is treated as if it had these defaults.

    Attributes:
        contrast_every: By default, EDPM applies its contrast to one batch in this many.
        has_members: Whether the output is the mean of members that each train on their own loss.
    """

    contrast_every: int = 1
    has_members: bool = False

    def each_member(self, x: Tensor) -> Tensor:
        """Compute `(members, rows, outputs)`, whose mean is the network's output.

        Args:
            x: `(rows, inputs)`, dense or torch sparse.
        """
        return self(x)[None]

    def rate_factors(self) -> dict[nn.Module, RateFactors]:
        """List the submodules that train at another learning rate or weight decay than the rest."""
        return {}

    def hidden_matrices(self) -> list[Tensor] | None:
        """List the weights that Muon orthogonalises. `None` means each matrix but the last."""
        return None

    def connected_inputs(self) -> np.ndarray | slice:
        """Give the indices of the inputs that any unit reads."""
        return slice(None)


class LayeredNetwork(Network):
    """A network with a last hidden layer, whose units a run describes in `units.json`."""

    def top_units(self, x: Tensor) -> Tensor:
        """Compute the activations of the last hidden layer, `(rows, units)`.

        Args:
            x: `(rows, inputs)`, dense or torch sparse.
        """
        raise NotImplementedError


def as_rows(x: Tensor, in_features: int) -> Tensor:
    """Flatten a batch to `(rows, in_features)`, or raise if it has another number of inputs."""
    if x.ndim < 2 or x.shape[1:].numel() != in_features:
        raise InputError(f"x must be (rows, {in_features}), but is {tuple(x.shape)}.")
    return x.flatten(1)
