"""The types of layer that can be pruned, each viewed as a matrix of `(outputs, features)`."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from gnn_pl.nn.layers import DenseLinear, SparseLinear

_BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm


def is_linear(layer: nn.Module) -> bool:
    """Check whether the layer is, or can become, a `SparseLinear`."""
    return isinstance(layer, nn.Linear | DenseLinear | SparseLinear)


def is_transposed(layer: nn.Module) -> bool:
    """Check whether the layer's weight is `(inputs, outputs)`, as in GPT-2's `Conv1D`."""
    is_conv1d = type(layer).__name__ == "Conv1D" and hasattr(layer, "nf")
    return is_conv1d or isinstance(layer, DenseLinear)


def mixes_units(layer: nn.Module) -> bool:
    """Check whether each of the layer's outputs reads all of its input features or channels."""
    is_convolution = isinstance(layer, nn.Conv2d) and layer.groups == 1
    return is_linear(layer) or is_transposed(layer) or is_convolution


def is_per_channel(layer: nn.Module) -> bool:
    """Check whether the layer treats each channel separately, as a batch norm does."""
    if isinstance(layer, nn.Conv2d):
        return 1 < layer.groups == layer.in_channels == layer.out_channels
    return isinstance(layer, _BATCH_NORMS) or (
        isinstance(layer, nn.PReLU) and layer.num_parameters > 1
    )


def widths(layer: Any) -> tuple[int, int]:
    """Return the layer's numbers of output and input features or channels."""
    if isinstance(layer, SparseLinear):
        return layer.out_features, layer.in_features
    first, second = layer.weight.shape[:2]
    return (second, first) if is_transposed(layer) else (first, second)


def matrix_of(layer: Any) -> Tensor:
    """Return the weight as `(outputs, features)`. A convolution's features are a patch's values."""
    if isinstance(layer, SparseLinear):
        return layer.dense_weight().detach().T
    return layer.weight.detach().T if is_transposed(layer) else layer.weight.detach().flatten(1)


def state_of(layer: Any, matrix: Tensor, bias: Tensor | None) -> dict[str, Tensor]:
    """Build the layer's state dict with a new weight, given in the layout of `matrix_of`."""
    weight = matrix.T if is_transposed(layer) else matrix
    weight = weight.reshape(len(weight), -1, *layer.weight.shape[2:])
    parts = {"weight": weight} | ({} if bias is None else {"bias": bias})
    return layer.state_dict() | {k: v.to(layer.weight).contiguous() for k, v in parts.items()}


def output_rows(layer: nn.Module, output: Tensor) -> Tensor:
    """View an output as `(..., outputs)`, with a row for each token or image position."""
    output = output.values() if output.is_nested else output
    return output.movedim(-3, -1) if isinstance(layer, nn.Conv2d) else output


def input_rows(layer: nn.Module, x: Tensor, output: Tensor, index: tuple[Tensor, ...]) -> Tensor:
    """Gather the inputs, `(rows, features)`, that produced the `output_rows` at `index`."""
    if not isinstance(layer, nn.Conv2d):
        return (x.values() if x.is_nested else x.to_dense())[index].view(-1, x.size(-1))
    padding: list[int] = []
    spans = [(layer.kernel_size[axis] - 1) * layer.dilation[axis] + 1 for axis in (0, 1)]
    for axis in (-1, -2):
        if isinstance(layer.padding, str):
            total = output.shape[axis] - 1 + spans[axis] - x.shape[axis]
            padding += [total // 2, total - total // 2]
        else:
            padding += [layer.padding[axis]] * 2
    x = F.pad(x, padding, "constant" if layer.padding_mode == "zeros" else layer.padding_mode)
    patches = x.unfold(-2, spans[0], layer.stride[0]).unfold(-2, spans[1], layer.stride[1])
    patches = patches[..., :: layer.dilation[0], :: layer.dilation[1]]
    return patches.movedim(-5, -3)[index].flatten(1)
