"""Linear layers that store only the weights of existing connections, and accept sparse batches."""

from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn

from gnn_pl.core.errors import InputError, require
from gnn_pl.core.sparse_batch import entries, is_sparse
from gnn_pl.core.torch_private import HookedModule, State
from gnn_pl.nn.sparse_forms import InferenceWeights, packed, sparse_is_quicker, unpacked
from gnn_pl.nn.wired import WiredModule

_KERNEL_TYPES = torch.float32, torch.bfloat16, torch.float16
MAX_WEIGHTS = 500_000_000  # With their gradients and AdamW's state, they take 8 GB.


def relu_dropout(sums: Tensor, rate: float, training: bool) -> Tensor:
    """Apply ReLU and then dropout, with 16 random bits for each value where torch draws 64."""
    if not (training and rate):
        return sums.relu()
    if torch.compiler.is_compiling():  # It cannot trace `random_`.
        return F.dropout(sums.relu(), rate)
    draws = torch.empty(-(-sums.numel() // 4), dtype=torch.int64, device=sums.device)
    draws = draws.random_(-(2**63), None).view(torch.int16)[: sums.numel()].view(sums.shape)
    lowest = round(rate * 2**16) - 2**15
    # Clamping is faster than a comparison and a product with its booleans.
    kept = draws.float().sub_(lowest - 1).clamp_(0, 1).div_(1 - rate)
    return (sums * kept.to(sums.dtype)).relu_()


def dense_product(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Compute `x @ weight + bias`, where `x` may be torch sparse."""
    if not is_sparse(x):
        return torch.addmm(bias, x, weight)
    starts, columns, values = entries(x)
    sums = F.embedding_bag(columns, weight, starts[:-1], mode="sum", per_sample_weights=values)
    return sums + bias


class DenseLinear(nn.Module):
    """A linear layer that accepts sparse batches. `weight` is `(in_features, out_features)`."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = nn.Parameter(torch.empty(in_features, out_features))
        self.bias = nn.Parameter(torch.empty(out_features))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialise the parameters as `nn.Linear` does."""
        for parameter in (self.weight, self.bias):
            nn.init.uniform_(parameter, -(self.in_features**-0.5), self.in_features**-0.5)

    def forward(self, x: Tensor) -> Tensor:
        return dense_product(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


def check_weight_count(weights: int, settings: str) -> None:
    """Raise `InputError` if a network is too large. The message names the `settings` to lower."""
    if weights > MAX_WEIGHTS:
        raise InputError(
            f"The network would have {weights:,} weights, and the limit is {MAX_WEIGHTS:,}. Lower "
            f"the model's {settings}."
        )


def set_data(parameter: Tensor, data: Tensor) -> None:
    """Give a parameter new values of any shape. Optimisers and lists that hold it stay valid."""
    if parameter.shape != data.shape:
        # A live autograd graph remembers the parameter's shape, unless its dtype changes.
        parameter.grad, parameter.data = None, parameter.new_empty(0, dtype=torch.cfloat)
    parameter.data = data


class SparseLinear(HookedModule):
    """A linear layer with one weight for each connection. Weights are sorted by their input.

    Its `state_dict` holds the wiring, so loading a state replaces the wiring too. On a CPU it uses
    sparse kernels where they are faster than a dense product. Otherwise, and on a GPU, in float64
    and under `torch.export`, it scatters its weights into a dense matrix.

    `weight` is `(connections, 1)`, so that code which decays only matrices decays it too. A layer
    that loads a one-dimensional weight keeps that shape, so that its optimiser's state still fits.

    Args:
        block: The mask, `(out_features, in_features)`, true where a connection exists. A tensor,
            or a NumPy or SciPy array.
        compiled: Whether the CPU kernels may be used. Turn it off for `torch.func`, and for second
            derivatives on a sparse batch.
        bias: Whether each unit has a bias.

    Shape:
        `(..., in_features)` to `(..., out_features)`. `(rows, in_features)` may be torch sparse.

    >>> layer = SparseLinear(torch.tensor([[1, 0, 1], [0, 0, 1]]))
    >>> layer(torch.ones(4, 5, 3)).shape, layer.weight.shape
    (torch.Size([4, 5, 2]), torch.Size([3, 1]))
    """

    # Each connection's `source * out_features + unit`, ascending. An EMA would average a buffer.
    places: Tensor
    stores_wiring = True
    # If set to `(in_features, units)` of zeros, it gets the gradient of every possible connection.
    gradient_probe: Tensor | None = None
    _inference: InferenceWeights | None = None

    def __init__(self, block: Any, compiled: bool = True, bias: bool = True) -> None:
        nn.Module.__init__(self)
        mask = block.bool().numpy(force=True) if isinstance(block, Tensor) else block
        require(np.ndim(mask) == 2, "mask's shape", np.shape(mask), "(out_features, in_features)")
        self.out_features, self.in_features = map(int, np.shape(mask))
        self.compiled, (units, sources) = compiled, sparse.csr_array(mask).nonzero()
        self.weight = nn.Parameter(torch.empty(len(units), *[1] * self.stores_wiring))
        self.bias = nn.Parameter(torch.empty(self.out_features)) if bias else None
        self.connect(torch.from_numpy(np.sort(sources.astype(int) * self.out_features + units)))
        self.reset_parameters()

    @classmethod
    @torch.no_grad()
    def from_linear(cls, linear: nn.Linear | DenseLinear, mask: Any) -> Self:
        """Build the sparse layer that equals `linear` with its weights zeroed outside the mask.

        Args:
            linear: The layer to copy, which is not changed. The copy has its device and dtype.
            mask: `(out_features, in_features)`, as for the constructor.
        """
        weight = linear.weight.T if isinstance(linear, DenseLinear) else linear.weight
        shape = tuple(weight.shape)
        require(tuple(np.shape(mask)) == shape, "mask's shape", tuple(np.shape(mask)), f"{shape}")
        with torch.random.fork_rng([]):  # The random initial weights are overwritten below.
            layer = cls(mask, bias=linear.bias is not None).to(weight).train(linear.training)
        layer.weight.view(-1).copy_(weight.T.flatten()[layer.places])
        layer.weight.requires_grad_(linear.weight.requires_grad)
        if layer.bias is not None:
            layer.bias.copy_(linear.bias).requires_grad_(linear.bias.requires_grad)
        return layer

    @torch.no_grad()
    def to_linear(self) -> nn.Linear:
        """Build the equivalent `nn.Linear`, with zeros where there is no connection."""
        linear = nn.Linear(self.in_features, self.out_features, self.bias is not None, "meta")
        linear.weight = nn.Parameter(self.dense_weight().T.contiguous(), self.weight.requires_grad)
        if self.bias is not None:
            linear.bias = nn.Parameter(self.bias.clone(), self.bias.requires_grad)
        return linear.train(self.training)

    @property
    def mask(self) -> Tensor:
        """The wiring as `(out_features, in_features)`, true where a connection exists."""
        return self._scatter(torch.ones_like(self.weight, dtype=torch.bool)).T

    def connect(self, places: Tensor) -> None:
        """Replace the wiring. If the number of connections changes, the weights are set to 0.

        Args:
            places: `(connections,)`, each one's `source * out_features + unit`, ascending.

        Raises:
            InputError: If `places` are not ascending integers within the layer's size.
        """
        from gnn_pl.kernels.sparse_operators import adjacencies

        found, size = places.numpy(force=True), self.in_features * self.out_features
        are_integers = found.ndim == 1 and found.dtype.kind == "i"
        if not (are_integers and (np.diff(np.r_[-1, found, size]) > 0).all()):
            raise InputError(f"places must be ascending integers from 0 to {size - 1}.")
        self._by_unit, self._by_input = adjacencies(found, self.in_features, self.out_features)
        kind = torch.int32 if size < 2**31 else torch.int64
        self.places, self._inference = places.to(self.weight.device, kind, copy=True), None
        if len(found) != len(self.weight):
            set_data(self.weight, self.weight.new_zeros(len(found), *self.weight.shape[1:]))

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Initialise the weights as `nn.Linear` does, by each unit's own fan-in. Zero the bias."""
        units = self.places % self.out_features
        self.weight.view(-1).uniform_(-1, 1).mul_(units.bincount()[units].rsqrt())
        if self.bias is not None:
            self.bias.zero_()

    def forward(self, x: Tensor | None = None, *, input: Tensor | None = None) -> Tensor:
        """Apply the layer to `x`, which may also be given as `input`, as for `nn.Linear`.

        Args:
            x, input: `(..., in_features)`.
        """
        x = input if x is None else x
        if x is None or not x.ndim or x.size(-1) != self.in_features:  # Kernels check no bounds.
            shape = x if x is None else tuple(x.shape)
            raise ValueError(f"x must be (..., {self.in_features}), but is {shape}.")
        sums = self._product(x)
        if self.gradient_probe is None:
            return sums
        return sums + (x.to_dense().to(self.gradient_probe) @ self.gradient_probe).to(sums)

    def _product(self, x: Tensor) -> Tensor:
        from gnn_pl.kernels import sparse_operators as operators

        weight, bias = self.weight, self.bias
        mixed = torch.is_autocast_enabled("cpu") and x.is_floating_point()
        dtype = torch.get_autocast_dtype("cpu") if mixed else x.dtype
        fits = x.is_cpu and weight.is_cpu and weight.dtype in _KERNEL_TYPES and not x.is_nested
        traced = torch.compiler.is_exporting() or torch.jit.is_tracing()
        if traced or not (self.compiled and fits and (mixed or dtype == weight.dtype)):
            x = x.to_dense() if is_sparse(x) and not x.is_nested else x
            return F.linear(x, self.dense_weight().T, bias)
        needs_grad, size = torch.is_grad_enabled(), self.in_features * self.out_features
        if is_sparse(x):
            parts = weight.float().view(-1), *entries(x.float()), *self._by_input[:2]
            sums = operators.sparse_batch_linear(*parts, self.out_features)
        elif self.stores_wiring and not sparse_is_quicker(weight.numel(), size, dtype.itemsize < 4):
            if (needs_grad and weight.requires_grad) or torch.compiler.is_compiling():
                return F.linear(x, self.dense_weight().T, bias)
            return F.linear(x, self._inference_weights(weight).dense, bias)
        elif needs_grad or torch.compiler.is_compiling() or not self.stores_wiring:
            rows, values = x.float().reshape(-1, self.in_features), weight.float().view(-1)
            tiles = operators.sparse_tiles(rows.detach())
            sums = operators.sparse_linear(rows, tiles, values, *self._by_unit, *self._by_input)
        else:
            start = (weight.new_zeros(self.out_features) if bias is None else bias).float()
            by_unit = self._inference_weights(weight).by_unit
            return operators.sparse_linear_inference(x.float(), start, *by_unit).to(dtype=dtype)
        sums = sums if bias is None else sums + bias
        return sums.view(*x.shape[:-1], self.out_features).to(dtype)

    def _inference_weights(self, weight: Tensor) -> InferenceWeights:
        if (cache := self._inference) is None or not cache.is_current(weight):
            cache = InferenceWeights(weight, self.places, self._by_unit, self.in_features)
            self._inference = cache
        return cache

    def dense_weight(self) -> Tensor:
        """Return the weights as `(in_features, out_features)`, with 0 for absent connections."""
        return self._scatter(self.weight)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, connections={len(self.weight)}"

    def _scatter(self, values: Tensor) -> Tensor:
        flat = values.new_zeros(self.in_features * self.out_features)
        return flat.scatter(0, self.places.long(), values.view(-1)).view(self.in_features, -1)

    def _after_conversion(self) -> None:
        self.places, self._inference = self.places.to(self.weight.device), None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_inference": None}

    def _after_saving(self, state: State, prefix: str) -> None:
        if self.stores_wiring:
            state[f"{prefix}places"] = packed(self.places, self.in_features * self.out_features)

    def _before_loading(self, state: State, prefix: str) -> State:
        if not (self.stores_wiring and f"{prefix}places" in state):
            return state
        state = dict(state)
        self.connect(unpacked(state.pop(f"{prefix}places")))
        if state.get(f"{prefix}weight", self.weight).ndim != self.weight.ndim:
            shape = (-1,) if self.weight.ndim == 2 else (-1, 1)
            set_data(self.weight, self.weight.data.view(shape))
        return state

    def _after_loading(self, state: State, prefix: str) -> None:
        # With assign=True, loading can move the weight, for example off the meta device.
        if f"{prefix}places" in state and self.places.device != self.weight.device:
            self.connect(unpacked(state[f"{prefix}places"]))


class StructureLinear(SparseLinear, WiredModule):
    """A sparse layer whose wiring is stored in its network's `Structure`, not in its own state."""

    stores_wiring = False

    def __init__(self, block: sparse.csr_array, compiled: bool = True) -> None:
        super().__init__(block, compiled)
        self._store_checksum(block)
