"""The residual network for small images of He et al. (2016), a baseline of the group paper."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_pl.core.errors import InputError, require_count
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.tasks import Task
from gnn_pl.nn.layers import DenseLinear, check_weight_count
from gnn_pl.nn.network import Network


class ResNet(Network):
    """Three stages of `blocks`, each twice as wide and half as large. By default, ResNet-20.

    It takes `(rows, inputs)` or whole images, and gives `(rows, outputs)`.

    Args:
        inputs, task: What the network reads and predicts. A `Run` passes them.
        blocks: The number of residual blocks in each stage.
        width: The first stage's number of feature maps.

    >>> from gnn_pl.core.inputs import numbered
    >>> inputs, task = Inputs(numbered("x", 64), "pixels", (1, 8, 8)), Task("classes", ("a", "b"))
    >>> ResNet(inputs, task, blocks=1)(torch.ones(5, 64)).shape
    torch.Size([5, 2])
    """

    def __init__(self, inputs: Inputs, task: Task, blocks: int = 3, width: int = 16) -> None:
        super().__init__()
        if inputs.image_shape is None:
            raise InputError("A ResNet needs images, and this data has none. Use model=gnn or mlp.")
        require_count("blocks", blocks)
        require_count("width", width)
        check_weight_count(18 * blocks * 21 * width**2, "blocks or width")
        self.image_shape, self.blocks, self.width = inputs.image_shape, blocks, width
        widths = [width, *(width << stage for stage in range(3) for _ in range(blocks))]
        self.stem = _convolution(inputs.image_shape[0], width)
        self.body = nn.Sequential(*(Block(*pair) for pair in pairwise(widths)))
        self.output = DenseLinear(widths[-1], len(task.outputs))

    def forward(self, x: Tensor) -> Tensor:
        images = x.reshape(-1, *self.image_shape).to(memory_format=torch.channels_last)
        return self.output(self.body(self.stem(images).relu()).mean((2, 3)))


class Block(nn.Module):
    """A residual block whose shortcut has no weights: it subsamples, and pads with zeros."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.stride, self.added = after // before, after - before
        self.first = _convolution(before, after, self.stride)
        self.second = _convolution(after, after)

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x
        if self.added:
            shortcut = F.pad(x[..., :: self.stride, :: self.stride], (0, 0, 0, 0, 0, self.added))
        return (self.second(self.first(x).relu()) + shortcut).relu()


def _convolution(before: int, after: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after))
