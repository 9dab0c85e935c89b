"""The additive network's kernels as torch operators, which autograd and the compiler can follow.

Rows come last in every tensor here, and must be padded to whole tiles.
"""

from typing import Any

from torch import Tensor
from torch.autograd.function import once_differentiable

from gnn_pl.kernels.compiling import share_threads
from gnn_pl.kernels.registration import operator
from gnn_pl.kernels.simd import as_array
from gnn_pl.methods.additive import kernels

Seven = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]


def _new_values(features: Tensor, columns: Tensor, weight: Tensor, count: int) -> Tensor:
    return features.new_zeros(count, weight.shape[1], features.shape[2])


def _save_features(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


@once_differentiable
def _embed_backward(ctx: Any, grad_values: Tensor) -> tuple[Tensor | None, ...]:
    return None, None, embed_features_backward(*ctx.saved_tensors, grad_values), None


@operator(_new_values, (_save_features, _embed_backward))
def embed_features(features: Tensor, columns: Tensor, weight: Tensor, count: int) -> Tensor:
    """Sum `weight @ features` by column, to `(count, width, rows)`. `features` gets no gradient.

    Args:
        features: `(inputs, pieces, rows)`.
        columns: `(inputs,)`, each input's column, from 0 to `count - 1`.
        weight: `(inputs, width, pieces)`.
    """
    values = _new_values(features, columns, weight, count)
    kernels.add_features(*map(as_array, (features, columns, weight, values)))
    return values


def _new_weight(features: Tensor, columns: Tensor, grad_values: Tensor) -> Tensor:
    return features.new_empty(features.shape[0], grad_values.shape[1], features.shape[1])


@operator(_new_weight)
def embed_features_backward(features: Tensor, columns: Tensor, grad_values: Tensor) -> Tensor:
    """Return the gradient of the `weight` of `embed_features`."""
    grad = _new_weight(features, columns, grad_values)
    kernels.feature_gradients(*map(as_array, (features, columns, grad_values, grad)))
    return grad


def _new_sums(values: Tensor, *others: Tensor) -> Tensor:
    return values.new_zeros(*others[-1].shape[:2], values.shape[1])


@once_differentiable
def _terms_backward(ctx: Any, grad_sums: Tensor) -> tuple[Tensor | None, ...]:
    grad_values, *grads = sum_terms_backward(*ctx.saved_tensors, grad_sums)
    return grad_values, None, None, *grads


@operator(_new_sums, (lambda ctx, inputs, output: ctx.save_for_backward(*inputs), _terms_backward))
def sum_terms(
    values: Tensor,
    sources: Tensor,
    owned: Tensor,
    first: Tensor,
    first_bias: Tensor,
    second: Tensor,
    second_bias: Tensor,
    output: Tensor,
    own: Tensor,
) -> Tensor:
    """Return `(members, outputs, rows)`, without biases. `kernels.sum_terms` has the shapes."""
    share_threads()
    layers = tuple(map(as_array, (first, first_bias, second, second_bias, output, own)))
    sums = _new_sums(values, own)
    kernels.sum_terms(*map(as_array, (values, sources, owned)), layers, sums.numpy())
    return sums


def _new_gradients(values: Tensor, sources: Tensor, owned: Tensor, *others: Tensor) -> Any:
    return values.new_zeros(values.shape), *(part.new_empty(part.shape) for part in others[:6])


@operator(_new_gradients)
def sum_terms_backward(
    values: Tensor,
    sources: Tensor,
    owned: Tensor,
    first: Tensor,
    first_bias: Tensor,
    second: Tensor,
    second_bias: Tensor,
    output: Tensor,
    own: Tensor,
    grad_sums: Tensor,
) -> Seven:
    """Return the gradients of `values`, and of the six weights and biases."""
    share_threads()
    layers = first, first_bias, second, second_bias, output, own
    results: Seven = _new_gradients(values, sources, owned, *layers)
    grad_values, *grads = (result.numpy() for result in results)
    inputs = *map(as_array, (values, sources, owned)), tuple(map(as_array, layers))
    kernels.term_gradients(*inputs, as_array(grad_sums), grad_values, tuple(grads))
    return results
