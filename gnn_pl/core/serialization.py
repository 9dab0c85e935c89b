"""Objects as the plain values that a checkpoint can hold, and load without running code."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, TypeVar

import numpy as np
import torch

Part = TypeVar("Part")
_ARRAY = "__numpy__"


def to_stored(value: Any) -> Any:
    """`value` in numbers, text, tensors and containers of them. Others raise `TypeError`.

    >>> from_stored(to_stored({"mean": np.array([1.5, 2]), "size": np.int64(3)}))
    {'mean': array([1.5, 2. ]), 'size': 3}
    """
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.ndarray):
        numbers = value.dtype.kind in "buif"
        return {_ARRAY: torch.from_numpy(value.copy()) if numbers else to_stored(value.tolist())}
    if isinstance(value, Mapping):
        return {to_stored(key): to_stored(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_stored, value))
    raise TypeError(f"a {type(value).__name__}")


def from_stored(value: Any) -> Any:
    """The opposite of `to_stored`."""
    if isinstance(value, dict):
        if _ARRAY in value:
            return np.asarray(value[_ARRAY])
        return {key: from_stored(inner) for key, inner in value.items()}
    return type(value)(map(from_stored, value)) if isinstance(value, list | tuple) else value


def with_attributes(kind: type[Part], stored: dict[str, Any]) -> Part:
    """An object with these attributes, whatever its constructor takes."""
    part = kind.__new__(kind)
    vars(part).update(from_stored(stored))
    return part


def defaults_of(factory: Callable[..., Any]) -> dict[str, Any]:
    """The arguments that have a default, with it. Those that a `partial` gives count too."""
    parameters = inspect.signature(factory).parameters.values()
    found = {p.name: p.default for p in parameters if p.default is not p.empty}
    for field in fields(factory) if is_dataclass(factory) else ():
        if field.default_factory is not MISSING and field.name in found:
            found[field.name] = field.default_factory()
    return found


def settings_of(part: Any) -> dict[str, Any]:
    """The constructor's arguments that the object keeps under their own names."""
    names = inspect.signature(type(part)).parameters
    return {name: vars(part)[name] for name in names if name in vars(part)}
