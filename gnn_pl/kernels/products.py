"""Small matrix products on one thread, for use inside kernels.

A BLAS called from a kernel's threads would start threads of its own, and copy each operand again.
These products keep twelve registers of sums, which is as many as AVX2 has room for.

A tile is `TILE` consecutive floats of a row. A panel is a contiguous matrix whose rows are padded
to a whole number of tiles.
"""

import numpy as np

from gnn_pl.kernels.compiling import kernel, serial_kernel
from gnn_pl.kernels.simd import (
    REGISTER,
    Lanes,
    add_product,
    add_scaled,
    loader,
    store,
    sum_lanes,
    zeros_maker,
)

Array = np.ndarray
TILE = 2 * REGISTER
_load_tile, _zero_tile = loader(Lanes(TILE)), zeros_maker(Lanes(TILE))
_load_register, _zero_register = loader(Lanes(REGISTER)), zeros_maker(Lanes(REGISTER))


@serial_kernel
def new_panel(height: int, width: int) -> Array:
    """Allocate an aligned panel of zeros. An odd number of tiles avoids cache conflicts."""
    pitch = (-(-width // TILE) | 1) * TILE
    floats = np.zeros(height * pitch + 16, np.float32)
    skip = -np.int64(floats.ctypes.data) % 64 // 4
    return floats[skip : skip + height * pitch].reshape(height, pitch)


@kernel
def multiply(result: Array, start: int, matrix: Array, panel: Array, width: int) -> None:
    """Set the panel `result`, from column `start` on, to `matrix @ panel[:, :width]`.

    `start` is a multiple of `TILE`, and the last tile is written whole. `matrix` may be any view.
    """
    last, pitch = len(matrix) - 1, panel.shape[1] // TILE
    for top in range(0, len(matrix), 6):
        # A block that reaches past the end computes the last row several times.
        a, b, c = top, min(top + 1, last), min(top + 2, last)
        d, e, f = min(top + 3, last), min(top + 4, last), min(top + 5, last)
        for tile in range(-(-width // TILE)):
            upper = lower = _zero_tile(), _zero_tile(), _zero_tile()
            for k in range(matrix.shape[1]):
                values = _load_tile(panel, k * pitch + tile)
                upper = _add_scaled(upper, (matrix[a][k], matrix[b][k], matrix[c][k]), values)
                lower = _add_scaled(lower, (matrix[d][k], matrix[e][k], matrix[f][k]), values)
            _store_tiles(result, (a, b, c), start // TILE + tile, upper)
            _store_tiles(result, (d, e, f), start // TILE + tile, lower)


@kernel
def multiply_transposed(result: Array, first: Array, second: Array, rows: Array) -> None:
    """Set `result` to `first @ second[rows].T`. `second` has a whole number of registers a row."""
    height, width = result.shape
    for left in range(0, width, 3):
        columns = left, min(left + 1, width - 1), min(left + 2, width - 1)
        u, v, w = second[rows[columns[0]]], second[rows[columns[1]]], second[rows[columns[2]]]
        for top in range(0, height, 4):
            a, b = top, min(top + 1, height - 1)
            c, d = min(top + 2, height - 1), min(top + 3, height - 1)
            sums_a = sums_b = sums_c = sums_d = _zero_register(), _zero_register(), _zero_register()
            for k in range(len(u) // REGISTER):
                values = _load_register(u, k), _load_register(v, k), _load_register(w, k)
                sums_a = _add_products(sums_a, _load_register(first[a], k), values)
                sums_b = _add_products(sums_b, _load_register(first[b], k), values)
                sums_c = _add_products(sums_c, _load_register(first[c], k), values)
                sums_d = _add_products(sums_d, _load_register(first[d], k), values)
            _store_totals(result[a], columns, sums_a)
            _store_totals(result[b], columns, sums_b)
            _store_totals(result[c], columns, sums_c)
            _store_totals(result[d], columns, sums_d)


@kernel
def _add_scaled(sums: tuple, scales: tuple, values: object) -> tuple:
    (a, b, c), (u, v, w) = sums, scales
    return add_scaled(a, u, values), add_scaled(b, v, values), add_scaled(c, w, values)


@kernel
def _add_products(sums: tuple, left: object, rights: tuple) -> tuple:
    (a, b, c), (u, v, w) = sums, rights
    return add_product(a, left, u), add_product(b, left, v), add_product(c, left, w)


@kernel
def _store_tiles(result: Array, rows: tuple, tile: int, sums: tuple) -> None:
    for i in range(3):
        store(result[np.uint64(rows[i])], tile, sums[i])


@kernel
def _store_totals(row: Array, columns: tuple, sums: tuple) -> None:
    for i in range(3):
        row[np.uint64(columns[i])] = sum_lanes(sums[i])
