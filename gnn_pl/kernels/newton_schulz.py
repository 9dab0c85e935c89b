"""Muon's Newton-Schulz iteration for a stack of small matrices, each of which stays in the cache.

`gnn_pl.nn.muon.orthogonalized` has the same steps in plain torch.
"""

import numpy as np
from numba import float32, prange
from torch import Tensor

from gnn_pl.kernels.compiling import kernel, parallel_kernel, share_threads
from gnn_pl.kernels.product_blocks import BLOCK
from gnn_pl.kernels.products import multiply, multiply_transposed, new_panel
from gnn_pl.kernels.registration import operator
from gnn_pl.kernels.simd import REGISTER, as_array

Array = np.ndarray
COEFFICIENTS = 3.4445, -4.775, 2.0315  # Of the polynomial, from Jordan et al. (2024).


def _new_stack(stack: Tensor) -> Tensor:
    return stack.new_empty(stack.shape)


@operator(_new_stack)
def newton_schulz(stack: Tensor) -> Tensor:
    """Move the singular values of `(matrices, height, width)` towards 1. They must not be tall."""
    result = _new_stack(stack)
    _orthogonalize(as_array(stack), result.numpy(), min(share_threads(), len(stack)))
    return result


@parallel_kernel
def _orthogonalize(stack: Array, result: Array, threads: int) -> None:
    (count, height, width), floats = stack.shape, stack.dtype
    for thread in prange(threads):
        matrix, block = new_panel(height, width, floats), new_panel(BLOCK, width, floats)
        squares = new_panel(3 * (height + BLOCK), height, floats).reshape(3, height + BLOCK, -1)
        in_order = np.arange(height)
        for number in range(thread * count // threads, (thread + 1) * count // threads):
            for i in range(height):
                _copy_scaled(matrix[i, :width], stack[number, i], float32(1))
            scale = float32(1) / np.sqrt(_normalized_gram(squares[0], matrix, width, in_order))
            _iterate_twice(squares[0], squares[1], squares[2], height)
            for top in range(0, height, BLOCK):
                multiply(block, squares[0, top : min(top + BLOCK, height), :height], matrix, width)
                for i in range(min(BLOCK, height - top)):
                    _copy_scaled(result[number, top + i], block[i], scale)


@kernel
def _copy_scaled(target: Array, source: Array, scale: float) -> None:
    for j in range(len(target)):
        target[j] = source[j] * scale


@kernel
def _normalized_gram(gram: Array, matrix: Array, width: int, in_order: Array) -> float:
    """Set `gram` to `matrix @ matrix.T`, divided by its norm, and return that norm."""
    height, used = len(matrix), -(-width // REGISTER) * REGISTER
    for top in range(0, height, BLOCK):  # The matrix is symmetric, so half of it is enough.
        end = min(top + BLOCK, height)
        multiply_transposed(gram[top:end], matrix[top:], matrix, in_order[:end], used)
    largest, squares = float32(1e-30), float32(0)
    for i in range(height):
        largest = max(largest, gram[i, i])
        for j in range(i):
            gram[j, i] = gram[i, j]
    for i in range(height):  # Dividing first keeps the squares within the range of float32.
        for j in range(gram.shape[1]):
            squares += (gram[i, j] / largest) ** 2
    bound = max(np.sqrt(squares) * largest, float32(1e-30))
    for i in range(height):
        for j in range(gram.shape[1]):
            gram[i, j] /= bound
    return bound


@kernel
def _iterate_twice(gram: Array, first: Array, second: Array, size: int) -> None:
    """Replace `gram` by the product of both iterations' factors. The other two are scratch."""
    _polynomial(first, gram, size)
    multiply(second, first[:size, :size], gram, size)
    multiply(gram, second[:size, :size], first, size)
    _polynomial(second, gram, size)
    multiply(gram, second[:size, :size], first, size)


@kernel
def _polynomial(factor: Array, gram: Array, size: int) -> None:
    a, b, c = COEFFICIENTS
    multiply(factor, gram[:size, :size], gram, size)
    for i in range(size):
        for j in range(gram.shape[1]):
            factor[i, j] = float32(b) * gram[i, j] + float32(c) * factor[i, j]
        factor[i, i] += float32(a)
