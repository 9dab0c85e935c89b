"""Linear layers that store only live weights, and that keep a sparse batch sparse."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from gnn_pl.core.sparse_batch import entries, is_sparse
from gnn_pl.nn.wired import WiredModule, kernels_fit
from gnn_pl.ops import layer_kernels as kernels
from gnn_pl.ops.compiling import share_threads
from gnn_pl.ops.simd import LANES, as_array


def relu_dropout(sums: Tensor, share: float, training: bool) -> Tensor:
    """ReLU, then dropout. torch's own draws a double for each value, a third of a BSNN's step."""
    if not (training and share):
        return sums.relu()
    draws = torch.empty(-(-sums.numel() // 4), dtype=torch.int64, device=sums.device)
    draws = draws.random_(-(2**63), None).view(torch.int16)[: sums.numel()].view(sums.shape)
    lowest = round(share * 2**16) - 2**15
    # Arithmetic in place of a comparison, whose booleans are slow to make and to multiply by.
    kept = draws.float().sub_(lowest - 1).clamp_(0, 1).div_(1 - share)
    return (sums * kept.to(sums.dtype)).relu_()


class DenseLinear(nn.Module):
    """`nn.Linear` with `weight` as `(in_features, out_features)`, so sparse input picks rows."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = nn.Parameter(torch.empty(in_features, out_features))
        self.bias = nn.Parameter(torch.empty(out_features))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in (self.weight, self.bias):
            nn.init.uniform_(parameter, -(self.in_features**-0.5), self.in_features**-0.5)

    def forward(self, x: Tensor) -> Tensor:
        if not is_sparse(x):
            return torch.addmm(self.bias, x, self.weight)
        starts, columns, values = entries(x)
        sums = F.embedding_bag(
            columns, self.weight, starts[:-1], mode="sum", per_sample_weights=values
        )
        return sums + self.bias

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


class SparseLinear(WiredModule):
    """A linear layer with one weight for each connection, in order of their sources.

    Args:
        block: A SciPy CSR array of `(out_features, in_features)`, true where a connection exists.
        compiled: Use the kernels for float32 on the CPU. Turn it off for second derivatives.

    Shape:
        `(rows, in_features)`, dense or torch sparse, to `(rows, out_features)`.

    >>> layer = SparseLinear(sparse.csr_array([[1, 0, 1], [0, 0, 1]]))
    >>> layer(torch.ones(5, 3)).shape, layer.weight.shape
    (torch.Size([5, 2]), torch.Size([3]))
    """

    places: Tensor

    def __init__(self, block: sparse.csr_array, compiled: bool = True) -> None:
        super().__init__(block)
        self.out_features, self.in_features = block.shape
        self.compiled, by_source, block = compiled, block.tocsc(), block.sorted_indices()
        self._wiring = by_source.indptr.astype(np.int64), by_source.indices.astype(np.uint32)
        by_target = np.argsort(by_source.indices, kind="stable").astype(np.uint32)
        self._forwards = block.indptr.astype(np.int64), block.indices.astype(np.uint32), by_target
        self._backwards = *self._wiring, np.arange(block.nnz, dtype=np.uint32)
        places = np.ravel_multi_index(by_source.tocoo().coords[::-1], block.shape[::-1])
        self.register_buffer("places", torch.from_numpy(places), persistent=False)
        self.weight = nn.Parameter(torch.empty(block.nnz))
        self.bias = nn.Parameter(torch.empty(self.out_features))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """As `nn.Linear`, with each unit scaled by its own number of sources."""
        units = self.places % self.out_features
        self.weight.uniform_(-1, 1).mul_(units.bincount()[units].rsqrt())
        self.bias.zero_()

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:] != (self.in_features,):  # The kernels check no bounds.
            raise ValueError(f"x must be (rows, {self.in_features}), but is {tuple(x.shape)}.")
        if not (self.compiled and kernels_fit(x, self.weight)):
            return torch.addmm(self.bias, x.to_dense(), self.dense_weight())
        share_threads()
        if is_sparse(x):
            return _SparseProduct.apply(*entries(x), self.weight, self) + self.bias
        return _DenseProduct.apply(x, self.weight, self) + self.bias

    def dense_weight(self) -> Tensor:
        """`(in_features, out_features)`, with exact zeros where there is no connection."""
        shape = self.in_features, self.out_features
        return (
            self.weight.new_zeros(math.prod(shape)).scatter(0, self.places, self.weight).view(shape)
        )

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, connections={len(self.weight)}"


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        starts: Tensor,
        columns: Tensor,
        values: Tensor,
        weight: Tensor,
        layer: SparseLinear,
    ) -> Tensor:
        ctx.save_for_backward(starts, columns, values, weight)
        ctx.wiring, x = layer._wiring, tuple(map(as_array, (starts, columns, values)))
        output = weight.new_zeros(len(starts) - 1, layer.out_features)
        kernels.sparse_forward(x, as_array(weight), ctx.wiring, output.numpy())
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        starts, columns, values, weight = map(as_array, ctx.saved_tensors)
        of_values, of_weight = errors.new_empty(len(values)), errors.new_zeros(len(weight))
        x, results = (starts, columns, values), (of_values.numpy(), of_weight.numpy())
        kernels.sparse_backward(as_array(errors), x, weight, ctx.wiring, *results)
        return None, None, of_values, of_weight, None


class _DenseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, layer: SparseLinear) -> Tensor:
        tiles, ctx.layer = _to_tiles(x), layer
        ctx.save_for_backward(tiles, weight)
        output = x.new_empty(len(x), layer.out_features)
        kernels.weighted_sums(tiles.numpy(), as_array(weight), layer._forwards, output.numpy())
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        (tiles, weight), layer = map(as_array, ctx.saved_tensors), ctx.layer
        of_x, of_weight, error_tiles = (
            None,
            errors.new_empty(len(weight)),
            _to_tiles(errors).numpy(),
        )
        kernels.weight_gradient(error_tiles, tiles, layer._wiring, of_weight.numpy())
        if ctx.needs_input_grad[0]:
            of_x = errors.new_empty(len(errors), layer.in_features)
            kernels.weighted_sums(error_tiles, weight, layer._backwards, of_x.numpy())
        return of_x, of_weight, None


def _to_tiles(x: Tensor) -> Tensor:
    tiles = x.new_empty(-(-len(x) // LANES), x.shape[1], LANES)
    kernels.to_tiles(as_array(x), tiles.numpy())
    return tiles
