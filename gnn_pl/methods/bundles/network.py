"""The group network on a structure of bundles."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from gnn_pl.core.errors import InputError, require_number
from gnn_pl.methods.bundles.layer import BundleLayer, transposed
from gnn_pl.methods.bundles.structure import BundleStructure
from gnn_pl.methods.group.network import GroupNetwork
from gnn_pl.nn.network import as_rows

_LARGE = 400_000  # Connections.


class BundleNetwork(GroupNetwork):
    """Layers of bundles, whose neurons share a field but no weight. The outputs read the top layer.

    `GroupNetwork` gives one of these for a structure of bundles. In training, each neuron's sums
    are normalised over the batch, and the first layer's whitening is fitted on the first batch.

    Args:
        structure: The wiring, of kind `bundles`.
        activation: `relu`, `tanh` or `sigmoid`.
        compiled: Use the CPU's kernels for ReLU in float32. Turn it off for second derivatives.
        triton: Has no effect, since bundles use plain torch on a GPU.
        smoothing: How far the first layer ignores patterns that are faint in the training rows, as
            most of noise is. Those with less than this many times the inputs' variance are muted.
        fading: Each training row is scaled down by a random share, up to this. A noisy image is
            fainter once it is standardised, and the norms would otherwise rely on its contrast.
        damping: The whitening adds this many times the inputs' variance to that of each pattern.
            With less, the network learns fine detail sooner, and is more easily misled by noise.

    Shape:
        `(rows, in_features)`, or images that flatten to it, to `(rows, out_features)`.

    >>> from gnn_pl import BundleSearch, Digits, find_structure
    >>> structure = find_structure(BundleSearch(), Digits().read()[0], progress=False)
    >>> BundleNetwork(structure)(torch.rand(5, 64)).shape
    torch.Size([5, 10])
    """

    structure: BundleStructure

    @staticmethod
    def _wiring_of(structure: Any) -> Any:
        structure.require_kind("bundles", "A bundle network", "search=bundles")
        arrays = (part for layer in structure.layers() for part in (layer.fields, layer.pools))
        return np.concatenate([part.ravel() for part in arrays if part is not None])

    def _build(self) -> None:
        require_number("smoothing", self.smoothing, 0)
        require_number("fading", self.fading, 0, most=1)
        require_number("damping", self.damping, 0.001)
        # In a large network, EDPM on every batch would double the time of training.
        self.contrast_every = 4 if self.structure.connections > _LARGE else 1
        self.layers = nn.Sequential()
        for number, wiring in enumerate(self.structure.layers()):
            smoothing = None if number else self.smoothing
            layer = BundleLayer(wiring, self.activation, self.compiled, smoothing, self.damping)
            self.layers.append(layer)
        self.output = nn.Linear(wiring.width, self.out_features)
        with torch.no_grad():
            self.output.weight.mul_(0.1)  # The top layer is wide, and would start overconfident.

    def reset_parameters(self) -> None:
        for layer in cast(Any, [*self.layers, self.output]):
            layer.reset_parameters()

    def adapt(self, *_: Any, **__: Any) -> None:
        """Do nothing: bundles have no curves and no link function."""

    def dense_weight(self) -> Tensor:
        """Raise, since bundles have a weight tensor for each layer and no single mask."""
        raise InputError("Bundles have no single weight matrix. See each of network.layers.")

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"

    def forward(self, x: Tensor) -> Tensor:
        x = as_rows(x.to_dense(), self.in_features)
        if self.training and self.fading:
            x = x * x.new_empty(len(x), 1).uniform_(1 - self.fading, 1)
        return self.output(self.layers(transposed(x, self.compiled)).T)

    def connected_inputs(self) -> np.ndarray:
        return np.unique(self.structure.blocks["bundles_1"].indices)
