"""The fully connected network that the papers compare with."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from gnn_pl.core.errors import InputError, require, require_choice, require_count, require_number
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.tasks import Task
from gnn_pl.nn.adapted import Adapted
from gnn_pl.nn.layers import DenseLinear, check_weight_count, relu_dropout
from gnn_pl.nn.network import LayeredNetwork


class Layered(Adapted, LayeredNetwork):
    """Linear layers, with ReLU and dropout between them."""

    def __init__(self, layers: Sequence[nn.Module], dropout: float) -> None:
        super().__init__()
        require_number("dropout", dropout, most=0.95)
        self.layers: Any = nn.ModuleList(layers)
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        return self._linked(self.layers[-1](self.top_units(x)))

    def top_units(self, x: Tensor) -> Tensor:
        x = self._encoded(x.flatten(1))
        for layer in list(self.layers)[:-1]:
            x = relu_dropout(layer(x), self.dropout, self.training)
        return x


class MLP(Layered):
    """Fully connected layers with ReLU, from `(rows, inputs)` to `(rows, outputs)`.

    Args:
        inputs, task: What the network reads and predicts. A `Run` passes them.
        hidden: The widths of the hidden layers.
        width: If given, `hidden` is `depth` layers that start at this width.
        shape: A `rectangle` keeps the width. A `cone` shrinks it geometrically to the outputs.
        depth: The number of hidden layers, with `width`.
        dropout: The share of each hidden layer's values that training drops.

    >>> import torch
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
        widths = [len(inputs), *checked_widths("hidden", hidden), len(task.outputs)]
        check_weight_count(sum(a * b for a, b in pairwise(widths)), "hidden, width or depth")
        super().__init__([DenseLinear(*pair) for pair in pairwise(widths)], dropout)
        self.hidden, self.width, self.depth, self.shape = list(hidden), width, depth, shape


def checked_widths(name: str, widths: Sequence[int]) -> list[int]:
    """Raise unless the setting of this name is a list of layer widths, and return that list."""
    require(isinstance(widths, list | tuple), name, widths, "a list, such as [500,300]")
    for width in widths:
        require_count(f"Each of {name}", width)
    return list(widths)
