"""The group network."""

import os
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gnn_pl.core.errors import require, require_choice, require_flag
from gnn_pl.core.structure import Structure
from gnn_pl.methods.base import method_of_structure
from gnn_pl.methods.group.kernels.operators import CompiledPass, PortablePass
from gnn_pl.methods.group.kernels.passes import ACTIVATIONS
from gnn_pl.nn.adapted import Adapted
from gnn_pl.nn.network import as_rows
from gnn_pl.nn.wired import WiredModule, kernels_fit


class GroupNetwork(WiredModule, Adapted):
    """Neurons in a fixed order, each reading chosen inputs and earlier neurons.

    `weight` holds one value for each connection, in the row order of `structure.mask`. An absent
    connection has no weight, so no optimiser can bring it back.

    Args:
        structure: The wiring, of kind `group`. One of kind `bundles` gives the subclass
            `BundleNetwork`.
        activation: `relu`, `tanh` or `sigmoid`.
        compiled: Use the kernels for float32 on the CPU. Turn it off for second derivatives.
        triton: Use the Triton kernels for float32 on a GPU, in place of plain torch.
        smoothing, fading, damping: Only for bundles: see `BundleNetwork`.

    Shape:
        `(rows, in_features)`, or images that flatten to it, to `(rows, out_features)`.

    >>> network = GroupNetwork(Structure.from_mask([[1, 1, 0], [0, 1, 1]], in_features=2))
    >>> network(torch.ones(5, 2)).shape, network.weight.shape
    (torch.Size([5, 1]), torch.Size([4]))
    """

    def __init__(
        self,
        structure: Structure,
        activation: str = "relu",
        compiled: bool = True,
        triton: bool = False,
        smoothing: float = 0.0,
        fading: float = 0.0,
        damping: float = 1.0,
    ) -> None:
        super().__init__(self._wiring_of(structure))
        require_choice("activation", activation, ACTIVATIONS)
        require_flag("triton", triton)
        self.structure, self.activation, self.compiled = structure, activation, compiled
        self.triton, self.smoothing, self.fading = triton, smoothing, fading
        self.damping = damping
        self.in_features, self.out_features = len(structure.inputs), len(structure.outputs)
        self._build()

    @wraps(__init__)  # type: ignore[misc]  # Runs read the class's arguments from this signature.
    def __new__(cls, structure: Any = None, *_: Any, **__: Any) -> Any:
        """Give an instance of the subclass that is made for the structure's kind, if any."""
        networks = method_of_structure(structure.kind).networks if structure else ()
        return super().__new__(next((kind for kind in networks if issubclass(kind, cls)), cls))

    @staticmethod
    def _wiring_of(structure: Any) -> Any:
        """Check the structure's kind, and give the indices that identify its connections."""
        structure.require_kind("group", "A group network", "search=msbpso")
        return structure.mask

    def _build(self) -> None:
        for name, value in {"smoothing": self.smoothing, "fading": self.fading}.items():
            require(not value, name, value, "0 unless search=bundles")
        require(self.damping == 1, "damping", self.damping, "1 unless search=bundles")
        mask = self.structure.mask
        self.weight = nn.Parameter(torch.empty(mask.nnz))
        self.bias = nn.Parameter(torch.empty(mask.shape[0]))
        self._compiled_pass = CompiledPass(mask, self.in_features, self.activation)
        self._portable_pass = PortablePass(mask, self.in_features, self.activation)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Scale each unit's weights by its own number of sources, to keep its variance at 1."""
        sources = torch.from_numpy(np.diff(self.structure.mask.indptr)).to(self.weight.device)
        self.weight.normal_().mul_(sources.repeat_interleave(sources).rsqrt())
        self.bias.zero_()

    def forward(self, x: Tensor) -> Tensor:
        x = self._encoded(as_rows(x.to_dense(), self.in_features))
        if self.compiled and kernels_fit(x, self.weight):
            return self._linked(self._compiled_pass(x, self.weight, self.bias))
        runs_triton = x.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"
        triton = self.triton and runs_triton and self.weight.dtype == torch.float32
        return self._linked(self._portable_pass(x, self.weight, self.bias, triton))

    def dense_weight(self) -> Tensor:
        """Give the weights in the mask's shape, with exact zeros where there is no connection."""
        mask = self.structure.mask
        places = tuple(torch.from_numpy(index).to(self.weight.device) for index in mask.nonzero())
        return self.weight.new_zeros(mask.shape).index_put(places, self.weight)

    def connected_inputs(self) -> np.ndarray:
        return np.unique(self.structure.mask[:, : self.in_features].indices)

    def extra_repr(self) -> str:
        neurons = len(self.bias) - self.out_features
        return (
            f"in_features={self.in_features}, neurons={neurons}, "
            f"out_features={self.out_features}, connections={len(self.weight)}"
        )
