"""Restoring a module to an earlier state, without copying its weights."""

import copy
from collections import deque
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from gnn_pl.nn.layers import set_data

_MAX_COPIED_SIZE = 1_000_000  # A larger tensor or container is taken for constant data.


class Snapshot:
    """Remembers a module's layers, attributes, buffers and containers, and its optimisers' state.

    Parameters are remembered by reference, so they must be replaced and not overwritten.
    """

    def __init__(self, module: nn.Module) -> None:
        self._restorers: list[Callable[[], object]] = []
        self._seen: set[int] = set()
        self._remember(module)

    @torch.no_grad()
    def restore(self) -> None:
        """Undo all that has happened to the module. This can be done any number of times."""
        for restorer in self._restorers:
            restorer()

    def _remember(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, nn.Parameter):
            parts = value.data, value.grad, value.requires_grad
            self._restorers.append(partial(_restore_parameter, value, *parts))
        elif isinstance(value, Tensor):
            is_plain = value.layout == torch.strided and not (value.grad_fn or value.is_meta)
            if is_plain and value.numel() <= _MAX_COPIED_SIZE:
                self._restorers.append(partial(_restore_tensor, value, value.detach().clone()))
        elif isinstance(value, nn.Module | Optimizer | LRScheduler | SimpleNamespace):
            self._restorers.append(partial(_restore_class, value, type(value)))
            self._remember(vars(value))
        elif isinstance(value, dict | list | set | deque) and len(value) <= _MAX_COPIED_SIZE:
            content = dict(value) if isinstance(value, dict) else copy.copy(value)
            self._restorers.append(partial(_restore_content, value, content))
            for inner in value.values() if isinstance(value, dict) else value:
                self._remember(inner)


def _restore_parameter(weight: Tensor, data: Tensor, grad: Tensor | None, trainable: bool) -> None:
    set_data(weight, data)
    weight.grad = grad
    if weight.requires_grad != trainable:
        weight.requires_grad_(trainable)


def _restore_tensor(tensor: Tensor, values: Tensor) -> None:
    if tensor.shape == values.shape and not torch.equal(tensor, values.to(tensor.device)):
        tensor.copy_(values)


def _restore_class(value: Any, kind: type) -> None:
    if type(value) is not kind:
        value.__class__ = kind


def _restore_content(container: Any, content: Any) -> None:
    pairs = [(container, content)]
    pairs += [(container.values(), content.values())] if isinstance(content, dict) else []
    # Write only if something changed, since some containers are read-only.
    if any(list(map(id, now)) != list(map(id, then)) for now, then in pairs):
        container.clear()
        (container.extend if isinstance(content, list | deque) else container.update)(content)
