"""Discretising columns into bins, so that their values can be counted."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from gnn_pl.data import disk
from gnn_pl.data.rows import Rows

_BLOCK_VALUES = 4_000_000


def binned_inputs(rows: Rows, bins: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield blocks of columns, which bound the memory, with their bins as `(columns, rows)`."""
    is_pixels = rows.inputs.kind == "pixels"
    pixel_range = (float(rows.x.min()), float(rows.x.max())) if is_pixels else None
    width, done = max(_BLOCK_VALUES // len(rows), 8), 0
    for x in disk.column_blocks(rows.x):
        x = x.tocsc() if sparse.issparse(x) else x
        for block in (x[:, start : start + width].T for start in range(0, x.shape[1], width)):
            columns = slice(done, done := done + block.shape[0])
            if sparse.issparse(block):
                yield columns, (block > 0).astype(np.uint8).toarray(order="C")
            elif pixel_range:
                yield columns, even_bins(np.ascontiguousarray(block), bins, *pixel_range)
            else:
                yield columns, np.stack([quantile_bins(column, bins) for column in block])


def even_bins(values: np.ndarray, bins: int, low: float, high: float) -> np.ndarray:
    """Return each value's bin, among bins of equal width from `low` to `high`.

    >>> even_bins(np.array([0, 127, 128, 255]), 2, 0, 255)
    array([0, 0, 1, 1], dtype=uint8)
    """
    scaled = np.subtract(values, low, dtype=np.float32)
    scaled *= bins / ((high - low) or 1)
    return np.minimum(scaled, bins - 1, out=scaled).astype(np.uint8)


def quantile_bins(values: np.ndarray, bins: int) -> np.ndarray:
    """Return each value's bin, among bins of equal counts, which suit a skewed column.

    >>> quantile_bins(np.array([1, 2, 3, 1000]), 2)
    array([0, 0, 1, 1], dtype=uint8)
    """
    values = values.astype(np.float64)
    edges = np.quantile(values, np.arange(1, bins) / bins)
    # A value that spans many edges takes the middle bin, and so stays apart from rare neighbours.
    middle = (np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")) // 2
    return middle.astype(np.uint8)
