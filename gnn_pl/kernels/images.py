"""Kernels that augment a batch of images."""

import numpy as np
from numba import float32, prange

from gnn_pl.kernels.compiling import kernel, parallel_kernel

Array = np.ndarray


@parallel_kernel
def shift_and_flip(images: Array, moves: Array, moved: Array) -> None:
    """Shift and mirror `(rows, channels, height, width)` images into `moved`, repeating the edges.

    `moves` is `(3, rows)`: each image's vertical offset, its horizontal offset, and 1 to mirror it.
    """
    for row in prange(len(images)):
        for plane in range(images.shape[1]):
            _move(
                images[row, plane], moves[0, row], moves[1, row], moves[2, row], moved[row, plane]
            )


@kernel
def _move(image: Array, down: int, right: int, mirrored: int, moved: Array) -> None:
    height, width = image.shape
    first, step = (right + width - 1, -1) if mirrored else (right, 1)
    for line in range(height):
        source, target = image[min(max(line + down, 0), height - 1)], moved[line]
        for column in range(width):
            target[column] = source[np.uint64(min(max(first + step * column, 0), width - 1))]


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
