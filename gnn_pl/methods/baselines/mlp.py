"""The layered networks that the papers compare with."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from gnn_pl.core.errors import InputError, require, require_choice, require_count, require_number
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.tasks import Task
from gnn_pl.nn.adapted import Adapted
from gnn_pl.nn.layers import DenseLinear, relu_dropout, require_room


class Layered(Adapted):
    """Linear layers, with ReLU and dropout between them."""

    def __init__(self, layers: Sequence[nn.Module], dropout: float) -> None:
        super().__init__()
        require_number("dropout", dropout, most=0.95)
        self.layers: Any = nn.ModuleList(layers)
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        return self._linked(self.layers[-1](self.top_units(x)))

    def top_units(self, x: Tensor) -> Tensor:
        """`(rows, units)`, the values of the last hidden layer.

        Args:
            x: `(rows, inputs)`.
        """
        x = self._encoded(x.flatten(1))
        for layer in list(self.layers)[:-1]:
            x = relu_dropout(layer(x), self.dropout, self.training)
        return x


class MLP(Layered):
    """Fully connected layers with ReLU, from `(rows, inputs)` to `(rows, outputs)`.

    Args:
        inputs, task: What it reads and predicts. A `Run` gives them.
        hidden: The widths of the hidden layers.
        width: If given, `hidden` is `depth` layers that start at this width.
        shape: A `rectangle` keeps the width. A `cone` shrinks it geometrically to the outputs.
        depth: The number of hidden layers, with `width`.
        dropout: The share of each hidden layer's values that training drops.

    >>> from gnn_pl.core.inputs import numbered
    >>> inputs, task = Inputs(numbered("x", 4)), Task("classes", ("a", "b"))
    >>> MLP(inputs, task, hidden=[8])(torch.ones(5, 4)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        inputs: Inputs,
        task: Task,
        hidden: Sequence[int] = (500, 300),
        dropout: float = 0.0,
        width: int | None = None,
        depth: int = 1,
        shape: str = "rectangle",
    ) -> None:
        require_count("depth", depth)
        require_choice("shape", shape, ("rectangle", "cone"))
        if width is not None:
            require_count("width", width)
            ratio = len(task.outputs) / width if shape == "cone" else 1
            hidden = [round(width * ratio ** (layer / depth)) for layer in range(depth)]
        elif (depth, shape) != (1, "rectangle"):
            raise InputError("depth and shape need a width. Set model.width, or use model.hidden.")
        widths = [len(inputs), *_widths("hidden", hidden), len(task.outputs)]
        require_room(sum(a * b for a, b in pairwise(widths)), "hidden, width or depth")
        super().__init__([DenseLinear(*pair) for pair in pairwise(widths)], dropout)
        self.hidden, self.width, self.depth, self.shape = list(hidden), width, depth, shape


class CNN(nn.Module):
    """5 by 5 convolutions with max pooling, then fully connected layers. By default, LeNet.

    It takes `(rows, inputs)` or whole images, and gives `(rows, outputs)`.

    Args:
        inputs, task: What it reads and predicts. A `Run` gives them.
        channels: The number of feature maps in each convolution.
        hidden: The widths of the fully connected hidden layers.
        dropout: The share of each hidden layer's values that training drops.

    >>> from gnn_pl.core.inputs import numbered
    >>> inputs, task = Inputs(numbered("x", 64), "pixels", (1, 8, 8)), Task("classes", ("a", "b"))
    >>> CNN(inputs, task)(torch.ones(5, 64)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        inputs: Inputs,
        task: Task,
        channels: Sequence[int] = (6, 16),
        hidden: Sequence[int] = (120, 84),
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if inputs.image_shape is None:
            raise InputError("A CNN needs images, and this data has none. Use model=gnn or mlp.")
        self.channels, self.hidden = _widths("channels", channels), _widths("hidden", hidden)
        self.image_shape, self.dropout = inputs.image_shape, dropout
        planes, height, width = inputs.image_shape
        require_room(25 * sum(a * b for a, b in pairwise([planes, *channels])), "channels")
        self.convolutions = nn.Sequential()
        for before, after in pairwise([planes, *channels]):
            self.convolutions.append(nn.Conv2d(before, after, kernel_size=5, padding=2))
            self.convolutions.extend([nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()])
            planes, height, width = after, -(-height // 2), -(-width // 2)
        widths = [planes * height * width, *hidden, len(task.outputs)]
        require_room(sum(a * b for a, b in pairwise(widths)), "hidden")
        self.head = Layered([DenseLinear(*pair) for pair in pairwise(widths)], dropout)

    def forward(self, x: Tensor) -> Tensor:
        # Pooling and convolutions are several times faster on the CPU with channels last.
        images = x.reshape(-1, *self.image_shape).to(memory_format=torch.channels_last)
        return self.head(self.convolutions(images))


def _widths(name: str, widths: Sequence[int]) -> list[int]:
    require(isinstance(widths, list | tuple), name, widths, "a list, such as [500,300]")
    for width in widths:
        require_count(f"Each of {name}", width)
    return list(widths)
