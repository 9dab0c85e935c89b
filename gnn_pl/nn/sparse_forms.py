"""The forms in which a sparse layer computes and is stored, and which of them to use."""

from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.torch_private import tensor_version

if TYPE_CHECKING:
    from gnn_pl.kernels.sparse_operators import Adjacency

_MIN_SPARSE_SIZE = 2**16  # With fewer possible connections, a dense product is always faster.
_MAX_LISTED_DENSITY = 0.25  # Above this, the wiring is stored as a bit mask.
_SAMPLE = 64  # How many weights of a cached dense matrix are checked for edits through `.data`.


def sparse_is_quicker(connections: int, size: int, half_precision: bool) -> bool:
    """Tell whether the sparse kernels are faster than a dense product on this CPU.

    The limits are below the break-even points of `benchmarks/wire_speed.py`. They are fixed, and
    not timed at run time, so that a layer rounds in the same way in every run.

    Args:
        connections, size: How many connections the layer has, and how many it could have.
        half_precision: Whether a dense product would be in bfloat16 or float16.
    """
    from gnn_pl.kernels.simd import FEATURES, REGISTER

    limit = 0.12 if REGISTER > 8 else 0.25
    if half_precision and FEATURES.get("avx512bf16"):
        limit = 0.02 if FEATURES.get("amx-bf16") else 0.05
    return size >= _MIN_SPARSE_SIZE and connections <= limit * size


def is_stored_as_bits(connections: int, size: int) -> bool:
    """Tell whether a layer with `size` possible connections stores its wiring as a bit mask."""
    return connections > _MAX_LISTED_DENSITY * size


def packed(places: Tensor, size: int) -> Tensor:
    """Convert `places` to their stored form: a copy, or for a dense wiring a uint8 bit mask."""
    if places.is_meta or not is_stored_as_bits(len(places), size):
        return places.clone()
    bits = np.zeros(size, bool)
    bits[places.numpy(force=True)] = True
    return torch.from_numpy(np.packbits(bits)).to(places.device)


def unpacked(stored: Tensor) -> Tensor:
    """Convert the result of `packed` back to `places`."""
    if stored.dtype != torch.uint8:
        return stored
    return torch.from_numpy(np.flatnonzero(np.unpackbits(stored.numpy(force=True))))


class InferenceWeights:
    """A cache of a layer's weights, in the layouts that are fastest when no gradient is needed."""

    def __init__(self, weight: Tensor, places: Tensor, by_unit: "Adjacency", inputs: int) -> None:
        self._weight, self._places, self._by_unit = weight.detach().view(-1), places, by_unit
        self._shape = inputs, len(by_unit.starts) - 1
        bits = self._weight.view(torch.int16 if weight.itemsize == 2 else torch.int32).numpy()
        # A very sparse layer has so few weights that each call can checksum them all.
        is_sparse = sparse_is_quicker(len(bits), inputs * self._shape[1], half_precision=False)
        sample = bits[:: len(bits) // _SAMPLE + 1]  # Both are views, which follow the weights.
        self._digest = partial(bits.sum, dtype=bits.dtype) if is_sparse else sample.tobytes
        self._signature = self._sign(weight)

    def is_current(self, weight: Tensor) -> bool:
        """Tell whether `weight` is unchanged since this cache was built."""
        return self._sign(weight) == self._signature

    @cached_property
    def dense(self) -> Tensor:
        """The weights as a matrix of shape `(out_features, in_features)`, as in `nn.Linear`."""
        with torch.inference_mode(False):  # A later backward pass may need it.
            flat = self._weight.new_zeros(self._shape[0] * self._shape[1])
            flat[self._places.long()] = self._weight
            return flat.view(self._shape).T.contiguous()

    @cached_property
    def by_unit(self) -> tuple[Tensor, Tensor, Tensor]:
        """The `starts`, `sources` and `weight` that `sparse_linear_inference` takes."""
        starts, sources, weight_index = self._by_unit
        return starts, sources.view(torch.uint32), self._weight.float()[weight_index]

    def _sign(self, weight: Tensor) -> tuple[int, int, object]:
        return tensor_version(weight), weight.data_ptr(), self._digest()
