"""What modules with sparse wiring share."""

import zlib

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from gnn_pl.core.errors import InputError


class WiredModule(nn.Module):
    """A module whose weights mean something only on one mask, and which refuses any others."""

    def __init__(self, mask: sparse.csr_array | np.ndarray) -> None:
        super().__init__()
        self._note_wiring(mask)

    def _note_wiring(self, mask: sparse.csr_array | np.ndarray) -> None:
        places = mask if isinstance(mask, np.ndarray) else np.r_[mask.indptr, mask.indices]
        self._fingerprint = zlib.crc32(places.astype("<i8").tobytes())

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._fingerprint)

    def set_extra_state(self, state: Tensor) -> None:
        # A shuffled structure has as many weights, so shapes alone would let the wrong ones in.
        if int(state) != self._fingerprint:
            raise InputError("These weights belong to another structure. Build the network on it.")


def kernels_fit(*tensors: Tensor) -> bool:
    return all(t.is_cpu and t.dtype == torch.float32 for t in tensors)
