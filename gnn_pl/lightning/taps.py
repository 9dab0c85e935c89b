"""Recording what layers are fed, and the errors that come back to them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class Call:
    """`(rows, in_features)` and `(rows, out_features)`, of one call of a layer."""

    inputs: Tensor
    errors: Tensor

    def receive(self, rows: Any, gradient: Tensor | None) -> None:
        if gradient is not None:
            self.errors += gradient.detach().reshape(-1, gradient.shape[-1])[rows]


class Taps:
    """Hooks on some layers, until `remove`. `calls` has them in the order of their first calls.

    Args:
        most_rows: Of a call with more, as many are drawn at random.
    """

    def __init__(self, layers: Mapping[str, nn.Module], most_rows: int | None = None) -> None:
        self.calls: dict[str, list[Call]] = {}
        self.most_rows, self.batches = most_rows, 0
        self._hooks = [
            layer.register_forward_hook(partial(self._record, name), with_kwargs=True)
            for name, layer in layers.items()
        ]

    def rows(self, name: str) -> int:
        return sum(len(call.inputs) for call in self.calls.get(name, ()))

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()

    @torch.compiler.disable
    def _record(self, name: str, _: nn.Module, given: Any, named: Any, output: Tensor) -> Tensor:
        x = given[0] if given else next(iter(named.values()))
        x = x.detach().to_dense().reshape(-1, x.shape[-1])
        rows: Any = slice(None)
        if self.most_rows and len(x) > self.most_rows:
            rows = torch.randperm(len(x))[: self.most_rows]
        x = x[rows].to(torch.float32, copy=True)
        call = Call(x, x.new_zeros(len(x), output.shape[-1]))
        self.calls.setdefault(name, []).append(call)
        # A hook on a view would be lost, if the next layer worked in place.
        if (output := output.clone()).requires_grad:
            output.register_hook(partial(call.receive, rows))
        return output
