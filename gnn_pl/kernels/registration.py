"""Registering kernels as `torch.library` operators, for `torch.compile` and `torch.export`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.overrides import has_torch_function_unary

Function = Callable[..., Any]
_LIBRARY = torch.library.Library("gnn_pl", "FRAGMENT")
_PLAIN = torch.Tensor, torch.nn.Parameter  # Tracing uses subclasses, such as fake tensors.


def operator(
    fake: Function, autograd: tuple[Function, Function] | None = None, device: str = "CPU"
) -> Callable[[Function], Function]:
    """Make a decorator that registers a function as `torch.ops.gnn_pl.<its name>`.

    The function's annotations give the schema, and its first argument must be a tensor. The
    decorated function calls the operator only while torch is tracing. Otherwise it skips the
    dispatcher, which takes longer than a small network's kernels.

    Args:
        fake: Takes the same arguments, and returns empty tensors of the results' shapes.
        autograd: `setup_context` and `backward`, as for `torch.library.register_autograd`.
        device: The dispatch key that the function serves.
    """

    def register(function: Function) -> Function:
        schema = torch.library.infer_schema(function, mutates_args=(), op_name=function.__name__)
        registered = getattr(torch.ops.gnn_pl, _LIBRARY.define(schema)).default
        _LIBRARY.impl(registered, function, device)
        torch.library.register_fake(registered, fake, lib=_LIBRARY)
        direct = function
        if autograd:
            setup, backward = autograd
            torch.library.register_autograd(registered, backward, setup_context=setup, lib=_LIBRARY)
            direct = _with_autograd(function, setup, backward)

        @wraps(function)
        def call(x: torch.Tensor, *others: Any) -> Any:
            is_traced = torch.compiler.is_compiling() or has_torch_function_unary(x)
            return (registered if is_traced or type(x) not in _PLAIN else direct)(x, *others)

        return call

    return register


def _with_autograd(function: Function, setup_context: Function, backward: Function) -> Function:
    def forward(ctx: Any, *inputs: Any) -> Any:
        setup_context(ctx, inputs, output := function(*inputs))
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(function.__name__, (torch.autograd.Function,), methods).apply  # type: ignore[attr-defined]
