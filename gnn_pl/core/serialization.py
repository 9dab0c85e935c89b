"""Converting objects to plain values, which a checkpoint can load without running code."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, TypeVar

import numpy as np
import torch

Part = TypeVar("Part")
_ARRAY = "__numpy__"


def to_stored(value: Any) -> Any:
    """Convert to numbers, text, tensors and containers of them, or raise `TypeError`.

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
    """Restore a value that `to_stored` converted."""
    if isinstance(value, dict):
        if _ARRAY in value:
            return np.asarray(value[_ARRAY])
        return {key: from_stored(inner) for key, inner in value.items()}
    return type(value)(map(from_stored, value)) if isinstance(value, list | tuple) else value


def with_attributes(kind: type[Part], stored: dict[str, Any]) -> Part:
    """Create an object with the stored attributes, without calling its constructor."""
    part = kind.__new__(kind)
    vars(part).update(from_stored(stored))
    return part


def defaults_of(factory: Callable[..., Any]) -> dict[str, Any]:
    """Return the default of each argument that has one, including a `partial`'s keywords."""
    parameters = inspect.signature(factory).parameters.values()
    found = {p.name: p.default for p in parameters if p.default is not p.empty}
    for field in fields(factory) if is_dataclass(factory) else ():
        if field.default_factory is not MISSING and field.name in found:
            found[field.name] = field.default_factory()
    return found


def settings_of(part: Any) -> dict[str, Any]:
    """Return the constructor's arguments that an object keeps as attributes of the same name."""
    names = inspect.signature(type(part)).parameters
    return {name: vars(part)[name] for name in names if name in vars(part)}
