"""The plain convolutional network that the group paper compares with."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from gnn_pl.core.errors import InputError
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.tasks import Task
from gnn_pl.methods.baselines.mlp import Layered, checked_widths
from gnn_pl.nn.layers import DenseLinear, check_weight_count
from gnn_pl.nn.network import Network


class CNN(Network):
    """5 by 5 convolutions with max pooling, then fully connected layers. By default, LeNet.

    It takes `(rows, inputs)` or whole images, and gives `(rows, outputs)`.

    Args:
        inputs, task: What the network reads and predicts. A `Run` passes them.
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
        self.channels, self.hidden = (
            checked_widths("channels", channels),
            checked_widths("hidden", hidden),
        )
        self.image_shape, self.dropout = inputs.image_shape, dropout
        planes, height, width = inputs.image_shape
        check_weight_count(25 * sum(a * b for a, b in pairwise([planes, *channels])), "channels")
        self.convolutions = nn.Sequential()
        for before, after in pairwise([planes, *channels]):
            self.convolutions.append(nn.Conv2d(before, after, kernel_size=5, padding=2))
            self.convolutions.extend([nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()])
            planes, height, width = after, -(-height // 2), -(-width // 2)
        widths = [planes * height * width, *hidden, len(task.outputs)]
        check_weight_count(sum(a * b for a, b in pairwise(widths)), "hidden")
        self.head = Layered([DenseLinear(*pair) for pair in pairwise(widths)], dropout)

    def forward(self, x: Tensor) -> Tensor:
        # Pooling and convolutions are several times faster on the CPU with channels last.
        images = x.reshape(-1, *self.image_shape).to(memory_format=torch.channels_last)
        return self.head(self.convolutions(images))
