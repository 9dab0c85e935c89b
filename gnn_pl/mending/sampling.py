"""Drawing a random sample of rows from an array, or from batches that may not fit in memory."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from gnn_pl.core.errors import InputError

MAX_INPUTS = 200_000  # A colour image of 256 by 256 pixels has 196,608.
_MAX_STREAM_ROWS = 200_000  # A stream without a length may be endless, so reading stops here.
_BLOCK = 1024


def sample_rows(data: Any, count: int) -> np.ndarray:
    """Draw up to `count` rows in random order. How `data` is cut into batches does not matter.

    Args:
        data: An array or a tensor of shape `(rows, ...)`, or an iterable of such batches. Of a
            batch that is a tuple, a list or a dictionary, the first entry is taken.

    Returns:
        `(rows, inputs)` of float32.
    """
    random, limit, read = np.random.default_rng(0), 1.0, 0
    keys: list[np.ndarray] = []
    rows: list[np.ndarray] = []

    def keep_lowest_keys() -> None:
        kept = np.concatenate(keys).argsort()[:count]
        keys[:], rows[:] = [np.concatenate(keys)[kept]], [np.concatenate(rows)[kept]]

    for block in _blocks(data):
        if rows and block.shape[1] != rows[0].shape[1]:
            raise InputError(
                f"All rows must have the same size, but one has {rows[0].shape[1]:,} values and "
                f"another {block.shape[1]:,}."
            )
        if not (finite := np.isfinite(block)).all():
            row, column = np.argwhere(~finite)[0]
            raise InputError(
                f"A mender is fitted on clean rows, but input {column} of row {read + row} is "
                f"{block[row, column]}. Leave out such rows."
            )
        drawn = random.random(len(block))
        keys.append(drawn[drawn < limit])
        rows.append(block[drawn < limit])
        if sum(map(len, keys)) > 1.5 * count:
            keep_lowest_keys()
            limit = keys[0][-1]
        if (read := read + len(block)) >= _MAX_STREAM_ROWS and not hasattr(data, "__len__"):
            break
    if not rows:
        raise InputError("A mender needs clean rows, but got none.")
    keep_lowest_keys()
    return rows[0].astype(np.float32, copy=False)


def _blocks(data: Any) -> Iterator[np.ndarray]:
    if isinstance(data, Dataset):  # Its entries are single rows.
        data = DataLoader(data, _BLOCK)
    is_table = isinstance(data, list) and bool(data) and np.isscalar(next(iter(data[0]), None))
    for batch in [np.asarray(data)] if is_table else [data] if hasattr(data, "shape") else data:
        batch = next(iter(batch.values())) if isinstance(batch, Mapping) else batch
        batch = batch[0] if isinstance(batch, tuple | list) else batch
        if len(shape := getattr(batch, "shape", ())) < 2:
            raise InputError(f"A batch must have the shape (rows, ...), but has {tuple(shape)}.")
        if (inputs := int(np.prod(batch.shape[1:]))) > MAX_INPUTS:
            raise InputError(f"A mender takes up to {MAX_INPUTS:,} inputs, but got {inputs:,}.")
        for start in range(0, batch.shape[0], _BLOCK):
            block = batch[start : start + _BLOCK]
            block = block.float().numpy(force=True) if torch.is_tensor(block) else as_numbers(block)
            yield block.reshape(len(block), inputs)


def as_numbers(values: Any) -> np.ndarray:
    """Convert an array or a DataFrame to a contiguous numeric array, or raise `InputError`."""
    try:
        if hasattr(values, "iloc"):
            return np.ascontiguousarray(values.to_numpy(float, na_value=np.nan))
        array = np.ascontiguousarray(values)
        return array if array.dtype.kind in "buif" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"A mender takes dense arrays of numbers: {error}") from error
