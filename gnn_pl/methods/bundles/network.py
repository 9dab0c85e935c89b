"""The group network on a structure of bundles."""

import numpy as np
import torch
from torch import Tensor, nn

from gnn_pl.core.errors import InputError, require_choice, require_number
from gnn_pl.core.structure import Structure
from gnn_pl.methods.bundles.layer import BundleLayer, transposed
from gnn_pl.methods.group.kernels.passes import ACTIVATIONS
from gnn_pl.nn.wired import WiredModule

_LARGE = 400_000  # Connections.


class BundleNetwork(WiredModule):
    """Layers of bundles, whose neurons share a field but no weight. The outputs read the top layer.

    `GroupNetwork` gives one of these for a structure of bundles. In training, each neuron's sums
    are normalised over the batch, and the first batch settles how the first fields are whitened.

    Args:
        structure: The wiring, of kind `bundles`.
        activation: `relu`, `tanh` or `sigmoid`.
        compiled: Use the CPU's kernels for ReLU in float32. Turn it off for second derivatives.
        smoothing: How far the first layer ignores patterns that are faint in the training rows, as
            most of noise is. Those with less than this many times the inputs' variance are muted.
        fading: Each training row is scaled down by a random share, up to this. A noisy image is
            fainter once it is standardised, and the norms would otherwise rely on its contrast.

    Shape:
        `(rows, in_features)`, or images that flatten to it, to `(rows, out_features)`.

    >>> from gnn_pl import BundleSearch, Digits, find_structure
    >>> structure = find_structure(BundleSearch(), Digits().read()[0], progress=False)
    >>> BundleNetwork(structure)(torch.rand(5, 64)).shape
    torch.Size([5, 10])
    """

    structure_kind = "bundles"

    def __init__(
        self,
        structure: Structure,
        activation: str = "relu",
        compiled: bool = True,
        smoothing: float = 0.0,
        fading: float = 0.0,
    ) -> None:
        structure.require_kind("bundles", "A bundle network", "search=bundles")
        wiring = structure.layers()
        listed = [a.ravel() for w in wiring for a in (w.fields, w.pools) if a is not None]
        super().__init__(np.concatenate(listed))
        require_choice("activation", activation, ACTIVATIONS)
        require_number("smoothing", smoothing, 0)
        require_number("fading", fading, 0, most=1)
        self.smoothing, self.fading = smoothing, fading
        self.structure, self.activation, self.compiled = structure, activation, compiled
        self.in_features, self.out_features = len(structure.inputs), len(structure.outputs)
        # Where a step is dear, EDPM on each batch would take more time than all the rest.
        self.contrast_every = 4 if structure.connections > _LARGE else 1
        self.layers = nn.Sequential(
            *(
                BundleLayer(w, activation, compiled, smoothing if w is wiring[0] else None)
                for w in wiring
            )
        )
        self.output = nn.Linear(wiring[-1].width, self.out_features)
        with torch.no_grad():
            self.output.weight.mul_(0.1)  # The top layer is wide, and would start out too sure.

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim < 2 or x.shape[1:].numel() != self.in_features:
            raise InputError(f"x must be (rows, {self.in_features}), but is {tuple(x.shape)}.")
        x = x.to_dense().flatten(1)
        if self.training and self.fading:
            x = x * x.new_empty(len(x), 1).uniform_(1 - self.fading, 1)
        return self.output(self.layers(transposed(x, self.compiled)).T)

    def connected_inputs(self) -> np.ndarray:
        """The places of the inputs that any bundle reads."""
        return np.unique(self.structure.blocks["bundles_1"].indices)
