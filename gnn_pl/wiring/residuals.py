"""Detecting the residual that a layer's outputs are added to, as in a transformer block.

A layer that is refitted to the sum can also correct errors that arrive along the residual path.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_ADDITIONS = torch.add, Tensor.add, Tensor.add_, Tensor.__add__, Tensor.__iadd__
_SHAPE_QUERIES = Tensor.size, Tensor.dim, Tensor.shape.__get__  # type: ignore[attr-defined]
Receiver = Callable[[Tensor | None], None]


class ResidualTracker(TorchFunctionMode):
    """While active, reports whether the first use of each followed tensor is an addition."""

    def __init__(self) -> None:
        super().__init__()
        self._followed: dict[int, tuple[Tensor, Receiver]] = {}

    def follow(self, tensor: Tensor, receive: Receiver) -> None:
        """Call `receive` with what is added to `tensor`, or with `None` if it has another use."""
        self._followed[id(tensor)] = tensor, receive

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        used = list({id(value): value for value in args if id(value) in self._followed}.values())
        if used and func is F.dropout and not (kwargs or {}).get("training", True):
            return args[0]
        for tensor in used if func not in _SHAPE_QUERIES else ():
            is_sum = func in _ADDITIONS and len(args) == 2 and len(used) == 1 and not kwargs
            other = (args[1] if args[0] is tensor else args[0]) if is_sum else None
            fits = isinstance(other, Tensor) and other.shape == tensor.shape
            self._followed.pop(id(tensor))[1](other if fits else None)
        return func(*args, **(kwargs or {}))
