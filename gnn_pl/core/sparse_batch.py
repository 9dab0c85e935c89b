"""Sparse batches, which are torch's coalesced COO tensors of shape `(rows, inputs)`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor


def as_batch(x: Any) -> Tensor:
    """Convert an array to a float32 tensor, which is sparse if `x` is a SciPy matrix."""
    if isinstance(x, np.ndarray):
        return torch.tensor(x, dtype=torch.float32)
    x = x.tocoo(copy=True)
    x.sum_duplicates()
    indices = torch.from_numpy(np.stack(x.coords, dtype=np.int64))
    return coalesced(indices, torch.from_numpy(x.data).float(), x.shape)


def as_matrix(x: Tensor) -> Any:
    """Convert a tensor to a NumPy array, or a sparse one to a CSR array."""
    if not x.is_sparse:
        return x.numpy()
    return sparse.csr_array((x.values().numpy(), x.indices().int().numpy()), x.shape)


def is_sparse(x: Tensor) -> bool:
    """Return whether `x` has any sparse layout."""
    return x.layout != torch.strided


def entries(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the CSR form of `x`: the `(rows + 1,)` row offsets, the columns and the values."""
    x = x.to_sparse_coo().coalesce()
    rows, columns = x.indices()
    return torch.searchsorted(rows, torch.arange(len(x) + 1, device=x.device)), columns, x.values()


def with_values(x: Tensor, values: Tensor) -> Tensor:
    """Return the coalesced `x` with other values at the same indices."""
    return coalesced(x.indices(), values, x.shape)


def row_slices(x: Tensor, size: int) -> Iterator[Tensor]:
    """Split `x` into batches of at most `size` rows, even if it is sparse."""
    if not is_sparse(x) or len(x) <= size:
        yield from [x] if is_sparse(x) else x.split(size)
        return
    offsets = entries(x)[0].tolist()
    for start in range(0, len(x), size):
        end = min(start + size, len(x))
        part = slice(offsets[start], offsets[end])
        indices = x.indices()[:, part] - torch.tensor([[start], [0]])
        yield coalesced(indices, x.values()[part], (end - start, x.shape[1]))


def coalesced(indices: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Build a COO tensor from indices that are already sorted and unique."""
    return torch.sparse_coo_tensor(
        indices, values, shape, is_coalesced=True, check_invariants=False
    )
