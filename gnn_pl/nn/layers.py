"""Linear layers that store only live weights, and that keep a sparse batch sparse."""

from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn

from gnn_pl.core.errors import InputError, require
from gnn_pl.core.sparse_batch import entries, is_sparse
from gnn_pl.nn.wired import WiredModule, kernels_fit
from gnn_pl.ops.layer_pass import DenseProduct, SparseProduct, reads_of

MOST_WEIGHTS = 500_000_000  # With their gradients and AdamW's state, they take 8 GB.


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


def require_room(weights: int, settings: str) -> None:
    """Refuse a network of over `MOST_WEIGHTS` before it is built, and name what to lower."""
    if weights > MOST_WEIGHTS:
        raise InputError(
            f"The network would have {weights:,} weights, and the limit is {MOST_WEIGHTS:,}. Lower "
            f"the model's {settings}."
        )


def weight_of(linear: nn.Linear | DenseLinear) -> Tensor:
    """`(out_features, in_features)`, as a view."""
    return linear.weight.T if isinstance(linear, DenseLinear) else linear.weight


class SparseLinear(nn.Module):
    """A linear layer with one weight for each connection, in order of their sources.

    Its `state_dict` holds the wiring, and loading one takes that wiring over. On a GPU, in other
    types than float32, and under `torch.export`, it spreads its weights out for a dense product.

    Args:
        block: The mask, `(out_features, in_features)`, true where a connection exists. A tensor,
            or a NumPy or SciPy array.
        compiled: Use the kernels for float32 on the CPU. Turn it off for `torch.func`, and for
            second derivatives on a sparse batch.
        bias: Whether each unit has one.

    Shape:
        `(..., in_features)` to `(..., out_features)`. `(rows, in_features)` may be torch sparse.

    >>> layer = SparseLinear(torch.tensor([[1, 0, 1], [0, 0, 1]]))
    >>> layer(torch.ones(4, 5, 3)).shape, layer.weight.shape
    (torch.Size([4, 5, 2]), torch.Size([3]))
    """

    # Ascending, of `source * out_features + unit`. As a buffer, an EMA would average it.
    places: Tensor
    stores_wiring = True

    def __init__(self, block: Any, compiled: bool = True, bias: bool = True) -> None:
        nn.Module.__init__(self)
        mask = block.bool().numpy(force=True) if isinstance(block, Tensor) else block
        require(np.ndim(mask) == 2, "mask's shape", np.shape(mask), "(out_features, in_features)")
        self.out_features, self.in_features = map(int, np.shape(mask))
        self.compiled, (units, sources) = compiled, sparse.csr_array(mask).nonzero()
        self.weight = nn.Parameter(torch.empty(len(units)))
        self.bias = nn.Parameter(torch.empty(self.out_features)) if bias else None
        self.connect(torch.from_numpy(np.sort(sources.astype(int) * self.out_features + units)))
        self.reset_parameters()

    @classmethod
    @torch.no_grad()
    def from_linear(cls, linear: nn.Linear | DenseLinear, mask: Any) -> Self:
        """The layer that computes what `linear` would, with zeros outside the mask.

        Args:
            linear: It is left as it is. The new layer has its device and type.
            mask: `(out_features, in_features)`, as for the constructor.
        """
        weight = weight_of(linear)
        shape = tuple(weight.shape)
        require(tuple(np.shape(mask)) == shape, "mask's shape", tuple(np.shape(mask)), f"{shape}")
        with torch.random.fork_rng([]):  # Its first weights are never used.
            layer = cls(mask, bias=linear.bias is not None).to(weight).train(linear.training)
        layer.weight.copy_(weight.T.flatten()[layer.places]).requires_grad_(
            linear.weight.requires_grad
        )
        if layer.bias is not None:
            layer.bias.copy_(linear.bias).requires_grad_(linear.bias.requires_grad)
        return layer

    @torch.no_grad()
    def to_linear(self) -> nn.Linear:
        """An `nn.Linear` that computes the same, with zeros where there is no connection."""
        linear = nn.Linear(self.in_features, self.out_features, self.bias is not None, "meta")
        linear.weight = nn.Parameter(self.dense_weight().T.contiguous(), self.weight.requires_grad)
        if self.bias is not None:
            linear.bias = nn.Parameter(self.bias.clone(), self.bias.requires_grad)
        return linear.train(self.training)

    @property
    def mask(self) -> Tensor:
        """`(out_features, in_features)`, true where a connection exists."""
        return self._spread(torch.ones_like(self.weight, dtype=torch.bool)).T

    def connect(self, places: Tensor) -> None:
        """Take another wiring. With another number of connections, the weights start at 0.

        Args:
            places: `(connections,)`, ascending, of `source * out_features + unit`.
        """
        found, size = places.numpy(force=True), self.in_features * self.out_features
        whole = found.ndim == 1 and found.dtype.kind == "i"
        if not (whole and (np.diff(np.r_[-1, found, size]) > 0).all()):  # The kernels trust it.
            raise InputError(f"This is no wiring of {self.in_features} by {self.out_features}.")
        self._forwards, self._backwards = reads_of(found, self.in_features, self.out_features)
        kind = torch.int32 if size < 2**31 else torch.int64
        self.places = places.to(self.weight.device, kind, copy=True)
        if len(found) != len(self.weight):
            self.weight.data, self.weight.grad = self.weight.new_zeros(len(found)), None

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """As `nn.Linear`, with each unit scaled by its own number of sources."""
        units = self.places % self.out_features
        self.weight.uniform_(-1, 1).mul_(units.bincount()[units].rsqrt())
        if self.bias is not None:
            self.bias.zero_()

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.in_features,):  # The kernels check no bounds.
            raise ValueError(f"x must be (..., {self.in_features}), but is {tuple(x.shape)}.")
        mixed = torch.is_autocast_enabled("cpu") and x.is_floating_point()
        fits = x.is_cpu and kernels_fit(self.weight) and (mixed or kernels_fit(x))
        traced = torch.compiler.is_exporting() or torch.jit.is_tracing()
        if traced or not (self.compiled and fits):
            return F.linear(x.to_dense() if is_sparse(x) else x, self.dense_weight().T, self.bias)
        if is_sparse(x):
            parts = *entries(x.float()), self.weight, self.out_features, self._backwards
            sums = SparseProduct.apply(*parts)
        else:
            rows = x.float().reshape(-1, self.in_features)
            sums = DenseProduct.apply(rows, self.weight, self._forwards, self._backwards)
        sums = sums if self.bias is None else sums + self.bias
        sums = sums.view(*x.shape[:-1], self.out_features)
        return sums.to(torch.get_autocast_dtype("cpu")) if mixed else sums

    def dense_weight(self) -> Tensor:
        """`(in_features, out_features)`, with exact zeros where there is no connection."""
        return self._spread(self.weight)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, connections={len(self.weight)}"

    def _spread(self, values: Tensor) -> Tensor:
        flat = values.new_zeros(self.in_features * self.out_features)
        return flat.scatter(0, self.places.long(), values).view(self.in_features, -1)

    def _apply(self, *arguments: Any, **named: Any) -> Self:
        super()._apply(*arguments, **named)
        self.places = self.places.to(self.weight.device)
        return self

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        super()._save_to_state_dict(state, prefix, *others)
        if self.stores_wiring:
            state[f"{prefix}places"] = self.places.clone()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        if self.stores_wiring and f"{prefix}places" in state:
            self.connect(state[f"{prefix}places"])
            state = {key: value for key, value in state.items() if key != f"{prefix}places"}
        super()._load_from_state_dict(state, prefix, *others)


class StructureLinear(SparseLinear, WiredModule):
    """A layer of a network whose `Structure` is stored, and which refuses any other's weights."""

    stores_wiring = False

    def __init__(self, block: sparse.csr_array, compiled: bool = True) -> None:
        super().__init__(block, compiled)
        self._note_wiring(block)
