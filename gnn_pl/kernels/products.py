"""Small matrix products on one thread, for use inside kernels.

A BLAS called from a kernel's threads would start threads of its own, and copy each operand again.
`product_blocks` defines a word, `BLOCK` and `TILE`. A panel is a contiguous matrix whose rows are
padded to a whole number of tiles.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from gnn_pl.kernels.compiling import kernel, serial_kernel
from gnn_pl.kernels.product_blocks import (
    BLOCK,
    DOTS,
    TILE,
    dot_block,
    make_word,
    multiply_block,
    values_per_word,
)
from gnn_pl.kernels.simd import as_array, store
from gnn_pl.kernels.vectors import WIDTH, get

Array = np.ndarray


def padded(matrix: torch.Tensor, multiple: int = TILE) -> torch.Tensor:
    """Pad the rows with zeros to a multiple of this length. If they are one, make no copy."""
    missing = -matrix.shape[-1] % multiple
    return F.pad(matrix, (0, missing)) if missing else matrix


def as_words(matrix: torch.Tensor, bfloat16: bool) -> Array:
    """Give the float32 values as they are, or with `bfloat16` as pairs of neighbours in a row."""
    if not bfloat16:
        return as_array(matrix)
    return padded(matrix.detach().bfloat16(), 2).contiguous().view(torch.int32).numpy()


@serial_kernel
def new_panel(height: int, width: int, dtype: Any) -> Array:
    """Allocate an aligned panel of zeros. An odd number of tiles avoids cache conflicts."""
    pitch = (-(-width // TILE) | 1) * TILE
    words = np.zeros(height * pitch + 16, dtype)
    skip = -np.int64(words.ctypes.data) % 64 // 4
    return words[skip : skip + height * pitch].reshape(height, pitch)


@kernel
def gather_rows(panel: Array, matrix: Array, rows: Array, width: int) -> None:
    """Copy `matrix[rows, :width]` into a panel. A word of two values holds neighbouring rows."""
    step = values_per_word(panel)
    for i in range(0, len(rows), step):
        target, first = panel[i // step], matrix[rows[i]]
        if i + 1 < len(rows):
            second = matrix[rows[i + 1]]
            for j in range(width):
                target[j] = make_word(panel, first[j], second[j])
        else:
            for j in range(width):
                target[j] = make_word(panel, first[j], np.float32(0))


@kernel
def copy_as_words(words: Array, values: Array) -> None:
    """Convert one row as `as_words` does. It must have an even length."""
    step = values_per_word(words)
    for j in range(len(values) // step):
        words[j] = make_word(words, values[step * j], values[step * j + step - 1])


@kernel
def multiply(result: Array, left: Array, panel: Array, width: int) -> None:
    """Set the panel `result` to `left @ panel[:, :width]`. `left` may be any view.

    Whole blocks and tiles are written, so `result` needs rows up to a multiple of `BLOCK`.
    """
    for top in range(0, len(left), BLOCK):
        for start in range(0, width, TILE):
            multiply_block(result[top:], left[top:], panel, start)


@kernel
def multiply_transposed(
    result: Array, first: Array, second: Array, rows: Array, width: int
) -> None:
    """Set `result` to `first[:, :width] @ second[rows, :width].T`, for whole registers of words."""
    for top in range(0, len(result), BLOCK):
        for start in range(0, len(rows), DOTS):
            dot_block(result[top:], first[top:], second, rows, start, width)


@kernel
def add_product_to_rows(total: Array, rows: Array, left: Array, panel: Array, block: Array) -> None:
    """Add `left @ panel` to `total[rows]`. `block` is a panel of `BLOCK` rows to work in."""
    for top in range(0, len(rows), BLOCK):
        multiply(block, left[top : top + BLOCK], panel, total.shape[1])
        for i in range(min(BLOCK, len(rows) - top)):
            add_row(total[rows[top + i]], block[i])


@kernel
def add_row(total: Array, values: Array) -> None:
    """Add `values` to `total`, which is a whole number of tiles long."""
    for i in range(len(total) // WIDTH):
        store(total, i, get(total, i) + get(values, i))
