"""Kernels that augment and standardise a batch of images."""

import numpy as np
from numba import float32, prange

from gnn_pl.kernels.compiling import kernel, parallel_kernel, share_threads
from gnn_pl.kernels.simd import scratch

Array = np.ndarray
_EPSILON = 1e-5 * 255**2  # That of torch's `layer_norm`, for pixels from 0 to 1.


@parallel_kernel
def shift_and_flip(images: Array, moves: Array, moved: Array) -> None:
    """Shift and mirror `(rows, channels, height, width)` images into `moved`, repeating the edges.

    `moves` is `(3, rows)`: each image's vertical offset, its horizontal offset, and 1 to mirror it.
    """
    count, planes, _, width = images.shape
    for row in prange(count):
        down, right, mirrored = moves[0, row], moves[1, row], moves[2, row]
        first, step = (right + width - 1, -1) if mirrored else (right, 1)
        columns = np.empty(width, np.uint32)
        for column in range(width):
            columns[column] = min(max(first + step * column, 0), width - 1)
        for plane in range(planes):
            _move(images[row, plane], down, columns, moved[row, plane])


@kernel
def _move(image: Array, down: int, columns: Array, moved: Array) -> None:
    for line in range(len(image)):
        source, target = image[min(max(line + down, 0), len(image) - 1)], moved[line]
        for column in range(len(columns)):
            target[column] = source[columns[column]]


def standardized(x: Array, deviation: float) -> Array:
    """Give `(rows, inputs)` of bytes as floats, with a mean of 0 and this deviation in each row."""
    share_threads()
    _standardize(np.ascontiguousarray(x), float(deviation), result := scratch(*x.shape))
    return result


@parallel_kernel
def _standardize(x: Array, deviation: float, result: Array) -> None:
    for row in prange(len(x)):
        pixels, target, total, squares = x[row], result[row], np.int64(0), np.int64(0)
        for i in range(len(pixels)):
            total += np.int32(pixels[i])
            squares += np.int32(pixels[i]) * np.int32(pixels[i])
        mean = total / len(pixels)
        scale = float32(deviation / np.sqrt(squares / len(pixels) - mean**2 + _EPSILON))
        for i in range(len(pixels)):
            target[i] = (float32(pixels[i]) - float32(mean)) * scale


@parallel_kernel
def add_noise(
    x: Array, unit: float, normals: Array, starts: Array, deviations: Array, noisy: Array
) -> None:
    """Set each row of `noisy` to `x * unit + deviation * normals[start:]`, clipped to [0, 1]."""
    for row in prange(len(x)):
        pixels, noise, target = x[row], normals[starts[row] :], noisy[row]
        scale, deviation = float32(unit), deviations[row]
        for i in range(len(pixels)):
            value = float32(pixels[i]) * scale + deviation * noise[i]
            target[i] = min(max(value, float32(0)), float32(1))
