"""The base class of networks that are built on one fixed wiring."""

import zlib

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from gnn_pl.core.errors import InputError


class WiredModule(nn.Module):
    """A module that stores a checksum of its wiring, and rejects weights from any other wiring."""

    def __init__(self, mask: sparse.csr_array | np.ndarray) -> None:
        super().__init__()
        self._store_checksum(mask)

    def _store_checksum(self, mask: sparse.csr_array | np.ndarray) -> None:
        places = mask if isinstance(mask, np.ndarray) else np.r_[mask.indptr, mask.indices]
        self._checksum = zlib.crc32(places.astype("<i8").tobytes())

    def get_extra_state(self) -> Tensor:
        """Return the wiring's checksum, for the `state_dict`."""
        return torch.tensor(self._checksum)

    def set_extra_state(self, state: Tensor) -> None:
        # A shuffled structure has the same number of weights, so checking shapes is not enough.
        if int(state) != self._checksum:
            raise InputError("These weights belong to another structure. Build the network on it.")


def kernels_fit(*tensors: Tensor) -> bool:
    """Tell whether the CPU kernels apply: to float32 on the CPU, and not in an export to ONNX."""
    if torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export():
        return False
    return all(t.is_cpu and t.dtype == torch.float32 for t in tensors)
