"""The layered networks that the papers compare with."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from gnn_pl.errors import InputError, require, require_count, require_number
from gnn_pl.schema import Inputs, Task


class MLP(nn.Module):
    """Fully connected layers with ReLU.

    Args:
        hidden: The widths of the hidden layers.
    """

    def __init__(
        self, inputs: Inputs, task: Task, hidden: Sequence[int] = (500, 300), dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.hidden, self.dropout = _widths("hidden", hidden), dropout
        self.layers = _dense_layers([len(inputs), *hidden, len(task.outputs)], dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.flatten(1))


class CNN(nn.Module):
    """5 by 5 convolutions with max pooling, then fully connected layers. By default, LeNet.

    Args:
        channels: The number of feature maps in each convolution.
        hidden: The widths of the fully connected hidden layers.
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
        self.convolutions = nn.Sequential()
        for before, after in pairwise([planes, *channels]):
            self.convolutions.append(nn.Conv2d(before, after, kernel_size=5, padding=2))
            self.convolutions.extend([nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()])
            planes, height, width = after, -(-height // 2), -(-width // 2)
        self.layers = _dense_layers([planes * height * width, *hidden, len(task.outputs)], dropout)

    def forward(self, x: Tensor) -> Tensor:
        # Pooling and convolutions are several times faster on the CPU with channels last.
        images = x.reshape(-1, *self.image_shape).to(memory_format=torch.channels_last)
        return self.layers(self.convolutions(images).flatten(1))


def _widths(name: str, widths: Sequence[int]) -> list[int]:
    require(isinstance(widths, list | tuple), name, widths, "a list, such as [500,300]")
    for width in widths:
        require_count(f"Each of {name}", width)
    return list(widths)


def _dense_layers(widths: Sequence[int], dropout: float) -> nn.Sequential:
    require_number("dropout", dropout, most=0.95)
    layers = nn.Sequential()
    for before, after in pairwise(widths[:-1]):
        layers.extend([nn.Linear(before, after), nn.ReLU(), nn.Dropout(dropout)])
    return layers.append(nn.Linear(widths[-2], widths[-1]))
