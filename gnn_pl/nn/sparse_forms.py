"""The forms in which a sparse layer computes and is stored, and which of them to use."""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from gnn_pl.kernels.simd import FEATURES, REGISTER
from gnn_pl.kernels.sparse_operators import Reads

_SMALLEST_SPARSE = 2**16  # With fewer possible connections, a dense product is always quicker.
_MOST_LISTED = 0.25  # Above this density the wiring is stored as one bit for each connection.
_SAMPLE = 64  # Weights of a dense form that are checked for a change through `.data`.


def sparse_is_quicker(connections: int, size: int, half_precision: bool) -> bool:
    """Choose between the sparse kernels and a dense product on this CPU.

    The limits are below the break-even points of `benchmarks/wire_speed.py`. They are fixed, and
    not timed at run time, so that a layer rounds in the same way in every run.

    Args:
        connections, size: How many connections the layer has, and how many it could have.
        half_precision: Whether a dense product would be in bfloat16 or float16.
    """
    limit = 0.12 if REGISTER > 8 else 0.25
    if half_precision and FEATURES.get("avx512bf16"):
        limit = 0.02 if FEATURES.get("amx-bf16") else 0.05
    return size >= _SMALLEST_SPARSE and connections <= limit * size


def is_stored_as_bits(connections: int, size: int) -> bool:
    """Whether a layer has too many of its `size` possible connections to store a list of them."""
    return connections > _MOST_LISTED * size


def packed(places: Tensor, size: int) -> Tensor:
    """Give a wiring as it is stored: its `places`, or for a dense one, bits in a uint8 tensor."""
    if places.is_meta or not is_stored_as_bits(len(places), size):
        return places.clone()
    bits = np.zeros(size, bool)
    bits[places.numpy(force=True)] = True
    return torch.from_numpy(np.packbits(bits)).to(places.device)


def unpacked(stored: Tensor) -> Tensor:
    """Undo `packed`."""
    if stored.dtype != torch.uint8:
        return stored
    return torch.from_numpy(np.flatnonzero(np.unpackbits(stored.numpy(force=True))))


class InferenceWeights:
    """A layer's weights as the products without gradients read them, until the weights change."""

    def __init__(self, weight: Tensor, places: Tensor, reads: Reads, inputs: int) -> None:
        self._weight, self._places, self._reads = weight.detach().view(-1), places, reads
        self._shape = inputs, len(reads.starts) - 1
        bits = self._weight.view(torch.int16 if weight.itemsize == 2 else torch.int32).numpy()
        # The sparse kernel is quick enough to afford a checksum of all weights at each call.
        is_sparse = sparse_is_quicker(len(bits), inputs * self._shape[1], half_precision=False)
        sample = bits[:: len(bits) // _SAMPLE + 1]  # Both are views, which follow the weights.
        self._digest = partial(bits.sum, dtype=bits.dtype) if is_sparse else sample.tobytes
        self._signature = self._sign(weight)

    def are_of(self, weight: Tensor) -> bool:
        """Whether `weight` is still what these were made from."""
        return self._sign(weight) == self._signature

    @cached_property
    def dense(self) -> Tensor:
        """`(out_features, in_features)`, as `nn.Linear` holds it."""
        with torch.inference_mode(False):  # A later backward pass may need it.
            flat = self._weight.new_zeros(self._shape[0] * self._shape[1])
            flat[self._places.long()] = self._weight
            return flat.view(self._shape).T.contiguous()

    @cached_property
    def by_unit(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each unit's start, and each connection's source and weight, for `sparse_product`."""
        starts, sources, which = (part.numpy() for part in self._reads)
        return starts, sources.view(np.uint32), self._weight.float().numpy()[which]

    def _sign(self, weight: Tensor) -> tuple[int, int, object]:
        version = 0 if weight.is_inference() else weight._version
        return version, weight.data_ptr(), self._digest()
