"""Small matrix products on one thread, for use inside kernels.

A BLAS cannot be called from a kernel's threads without starting threads of its own, and would copy
each operand once more. These keep eight sums in registers, which is what two FMA units need.

They work on panels: arrays whose rows are padded with zeros to a whole number of `TILE`s.
"""

import numpy as np

from gnn_pl.kernels.compiling import kernel, serial_kernel
from gnn_pl.kernels.simd import (
    REGISTER,
    add_product,
    add_scaled,
    load_register,
    store,
    sum_lanes,
    zero_register,
)

Array = np.ndarray
TILE = 2 * REGISTER


@serial_kernel
def new_panel(height: int, width: int) -> Array:
    """Zeros that start on a cache line. An odd number of tiles spreads a column over the cache."""
    pitch = (-(-width // TILE) | 1) * TILE
    floats = np.zeros(height * pitch + 16, np.float32)
    skip = -np.int64(floats.ctypes.data) % 64 // 4
    return floats[skip : skip + height * pitch].reshape(height, pitch)


@kernel
def add_times(total: Array, places: Array, matrix: Array, panel: Array, width: int) -> None:
    """`total[places] += matrix @ panel`, for `width` columns. `matrix` may be a transposed view."""
    last, pitch = len(matrix) - 1, panel.shape[1]
    for top in range(0, len(matrix), 4):
        # Past the end, the last row is worked out again and dropped.
        a, b = matrix[top], matrix[min(top + 1, last)]
        c, d = matrix[min(top + 2, last)], matrix[min(top + 3, last)]
        for left in range(0, width, TILE):
            sums_a = sums_b = sums_c = sums_d = zero_register(), zero_register()
            for k in range(len(a)):
                at = (k * pitch + left) // REGISTER
                tile = load_register(panel, at), load_register(panel, at + 1)
                sums_a, sums_b = _add_scaled(sums_a, a[k], tile), _add_scaled(sums_b, b[k], tile)
                sums_c, sums_d = _add_scaled(sums_c, c[k], tile), _add_scaled(sums_d, d[k], tile)
            _add_into(total[places[top]], left, sums_a)
            if top + 1 <= last:
                _add_into(total[places[top + 1]], left, sums_b)
            if top + 2 <= last:
                _add_into(total[places[top + 2]], left, sums_c)
            if top + 3 <= last:
                _add_into(total[places[top + 3]], left, sums_d)


@kernel
def times_transposed(result: Array, first: Array, second: Array, width: int) -> None:
    """`result = first @ second.T`, from `width` columns of two panels."""
    height, length = result.shape
    for top in range(0, height, 4):
        a, b = top, min(top + 1, height - 1)
        c, d = min(top + 2, height - 1), min(top + 3, height - 1)
        for left in range(0, length, 2):
            right = min(left + 1, length - 1)
            sums_a = sums_b = sums_c = sums_d = zero_register(), zero_register()
            for k in range(-(-width // REGISTER)):
                pair = load_register(second[left], k), load_register(second[right], k)
                sums_a = _add_products(sums_a, load_register(first[a], k), pair)
                sums_b = _add_products(sums_b, load_register(first[b], k), pair)
                sums_c = _add_products(sums_c, load_register(first[c], k), pair)
                sums_d = _add_products(sums_d, load_register(first[d], k), pair)
            result[a, left], result[a, right] = sum_lanes(sums_a[0]), sum_lanes(sums_a[1])
            result[b, left], result[b, right] = sum_lanes(sums_b[0]), sum_lanes(sums_b[1])
            result[c, left], result[c, right] = sum_lanes(sums_c[0]), sum_lanes(sums_c[1])
            result[d, left], result[d, right] = sum_lanes(sums_d[0]), sum_lanes(sums_d[1])


@kernel
def _add_scaled(sums: tuple, scale: float, tile: tuple) -> tuple:
    return add_scaled(sums[0], scale, tile[0]), add_scaled(sums[1], scale, tile[1])


@kernel
def _add_products(sums: tuple, values: object, pair: tuple) -> tuple:
    return add_product(sums[0], values, pair[0]), add_product(sums[1], values, pair[1])


@kernel
def _add_into(row: Array, left: int, sums: tuple) -> None:
    one, left, right = np.float32(1), left // REGISTER, left // REGISTER + 1
    store(row, left, add_scaled(load_register(row, left), one, sums[0]))
    store(row, right, add_scaled(load_register(row, right), one, sums[1]))
