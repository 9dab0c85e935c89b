"""A small convolutional network in the style of the CIFAR-10 speed runs (Jordan 2024)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_pl.core.errors import InputError, require
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.tasks import Task
from gnn_pl.methods.baselines.mlp import checked_widths
from gnn_pl.nn.layers import DenseLinear, check_weight_count
from gnn_pl.nn.network import Network

OUTPUT_SCALE = 1 / 3  # Maxima over an image are large, and would make the outputs move too fast.
_DAMPING = 0.01  # The whitening adds this to the variance of each pattern.


class FastCNN(Network):
    """The convolutional network that learns the most in a few minutes on a CPU, of those we tried.

    A fixed first layer whitens each 2 by 2 patch. Each stage then has two 3 by 3 convolutions with
    batch norm, and halves the image between them. The outputs read each feature map's maximum.
    It takes `(rows, inputs)` or whole images, and gives `(rows, outputs)`.

    Args:
        inputs, task: What the network reads and predicts. A `Run` passes them.
        channels: The number of feature maps in each stage.

    >>> from gnn_pl.core.inputs import numbered
    >>> inputs, task = Inputs(numbered("x", 64), "pixels", (1, 8, 8)), Task("classes", ("a", "b"))
    >>> FastCNN(inputs, task)(torch.ones(5, 64)).shape
    torch.Size([5, 2])
    """

    whitening: Tensor

    def __init__(self, inputs: Inputs, task: Task, channels: Sequence[int] = (32, 64, 128)) -> None:
        super().__init__()
        if inputs.image_shape is None or min(inputs.image_shape[1:]) < 2:
            raise InputError("A CNN needs images of 2 by 2 or more. Use model=gnn or mlp.")
        self.image_shape, self.channels = inputs.image_shape, checked_widths("channels", channels)
        require(bool(self.channels), "channels", channels, "at least one width")
        planes = inputs.image_shape[0]
        patterns = torch.eye(4 * planes).view(-1, planes, 2, 2)
        self.register_buffer("whitening", torch.cat([patterns, -patterns]))
        widths = list(pairwise([len(self.whitening), *channels]))
        check_weight_count(9 * sum((a + b) * b for a, b in widths), "channels")
        self.stages = nn.Sequential(*(_stage(*pair) for pair in widths))
        self.output = DenseLinear(channels[-1], len(task.outputs))

    @torch.no_grad()
    def fit_whitening(self, x: Tensor) -> None:
        """Set the first layer so that it decorrelates the patches of some training rows.

        Args:
            x: `(rows, inputs)`, as the network reads them.
        """
        patches = F.unfold(x.reshape(-1, *self.image_shape), 2).transpose(1, 2).flatten(0, 1)
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        patterns = (directions / (variances.clamp(min=0) + _DAMPING).sqrt()).T
        # With both signs of each pattern, the ReLU loses nothing.
        self.whitening.copy_(torch.cat([patterns, -patterns]).view_as(self.whitening))

    def forward(self, x: Tensor) -> Tensor:
        images = x.reshape(-1, *self.image_shape).to(memory_format=torch.channels_last)
        features = self.stages(F.conv2d(images, self.whitening).relu_())
        return self.output(features.amax((2, 3))) * OUTPUT_SCALE


def _stage(before: int, after: int) -> nn.Sequential:
    pool = nn.MaxPool2d(2, ceil_mode=True)
    first, second = _convolution(before, after), _convolution(after, after)
    return nn.Sequential(
        first, pool, _norm(after), nn.ReLU(True), second, _norm(after), nn.ReLU(True)
    )


def _convolution(before: int, after: int) -> nn.Conv2d:
    layer = nn.Conv2d(before, after, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight[:before])  # The layer starts by passing its inputs on.
    return layer


def _norm(channels: int) -> nn.BatchNorm2d:
    norm = nn.BatchNorm2d(channels, momentum=0.3)
    norm.weight.requires_grad_(False)
    return norm
