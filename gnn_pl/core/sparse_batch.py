"""Sparse batches, which are torch's coalesced COO tensors of shape `(rows, inputs)`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor


def as_batch(x: Any) -> Tensor:
    """A float32 tensor, which is sparse if `x` is a SciPy matrix."""
    if isinstance(x, np.ndarray):
        return torch.tensor(x, dtype=torch.float32)
    x = x.tocoo(copy=True)
    x.sum_duplicates()
    places = torch.from_numpy(np.stack(x.coords, dtype=np.int64))
    return coalesced(places, torch.from_numpy(x.data).float(), x.shape)


def as_matrix(x: Tensor) -> Any:
    """The opposite of `as_batch`."""
    if not x.is_sparse:
        return x.numpy()
    return sparse.csr_array((x.values().numpy(), x.indices().int().numpy()), x.shape)


def is_sparse(x: Tensor) -> bool:
    return x.layout != torch.strided


def entries(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where each row's entries start (and the last one's end), their columns, and their values."""
    x = x.to_sparse_coo().coalesce()
    rows, columns = x.indices()
    return torch.searchsorted(rows, torch.arange(len(x) + 1, device=x.device)), columns, x.values()


def with_values(x: Tensor, values: Tensor) -> Tensor:
    """The coalesced `x`, with other values in the same places."""
    return coalesced(x.indices(), values, x.shape)


def row_slices(x: Tensor, size: int) -> Iterator[Tensor]:
    """`x.split(size)`, also for a sparse `x`."""
    if not is_sparse(x) or len(x) <= size:
        yield from [x] if is_sparse(x) else x.split(size)
        return
    starts = entries(x)[0].tolist()
    for top in range(0, len(x), size):
        bottom = min(top + size, len(x))
        part = slice(starts[top], starts[bottom])
        places = x.indices()[:, part] - torch.tensor([[top], [0]])
        yield coalesced(places, x.values()[part], (bottom - top, x.shape[1]))


def coalesced(places: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.sparse_coo_tensor(places, values, shape, is_coalesced=True, check_invariants=False)
