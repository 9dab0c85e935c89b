"""Examples in memory, in their compact form."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from gnn_pl.errors import InputError, require_choice
from gnn_pl.schema import TASK_KINDS, Inputs, Task, TaskKind, numbered


@dataclass(frozen=True, eq=False)
class Rows:
    """`x`, of shape `(rows, inputs)` and not yet standardised, with its targets `y`."""

    x: Any  # A NumPy array, or a SciPy CSR array.
    y: np.ndarray
    inputs: Inputs
    task: Task

    def __len__(self) -> int:
        return len(self.y)

    def take(self, index: np.ndarray | slice) -> "Rows":
        return replace(self, x=self.x[index], y=self.y[index])

    @classmethod
    def from_loader(cls, loader: Iterable[Any], task: TaskKind | None = None) -> "Rows":
        """All the rows of a `DataLoader` of `(x, y)`."""
        batches = list(loader)
        if not batches or any(not isinstance(b, list | tuple) or len(b) != 2 for b in batches):
            raise InputError("Give arrays x and y, or a loader that yields (x, y) batches.")
        x, y = (np.concatenate([_array(b) for b in part]) for part in zip(*batches, strict=True))
        return cls.from_arrays(x, y, task)

    @classmethod
    def from_arrays(cls, x: Any, y: Any, task: TaskKind | None = None) -> "Rows":
        """Rows with numbered inputs and outputs.

        Args:
            x: `(rows, inputs)`, dense or SciPy sparse, or `(rows, channels, height, width)`.
            y: Class numbers from 0, a column of 0 or 1 for each label, or numeric targets.
            task: Follows from `y` unless given.
        """
        x, y = sparse.csr_array(x) if sparse.issparse(x) else _array(x), _array(y)
        if x.ndim < 2 or y.ndim not in (1, 2) or x.shape[0] != len(y) or 0 in x.shape + y.shape:
            raise InputError(
                f"x must be (rows, inputs) and y have as many rows, but they are {x.shape} and "
                f"{y.shape}."
            )
        for name, array in (("x", x), ("y", y)):
            if array.dtype.kind not in "buif":
                raise InputError(f"{name} must hold numbers, but holds {array.dtype}. Encode it.")
        names = numbered("x", math.prod(x.shape[1:]))
        if sparse.issparse(x):
            inputs = Inputs(names, "counts")
        elif x.ndim > 2:
            inputs, x = Inputs(names, "pixels", (1, *x.shape[1:])[-3:]), x.reshape(len(x), -1)
        else:
            inputs = Inputs(names)
        if len(bad := np.flatnonzero(~np.isfinite(x.sum(axis=0, dtype=np.float64)))):
            raise InputError(
                f"Input {names[bad[0]]} holds NaN or infinity. Fill or drop those values."
            )
        y, described = _targets(y, task or _guess_task(y))
        return cls(x, y, inputs, described)


def _array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def _guess_task(y: np.ndarray) -> TaskKind:
    if y.ndim == 1 and y.dtype.kind != "f":
        return "classes"
    return "labels" if np.isin(y[~np.isnan(y)], (0, 1)).all() else "regression"


def _targets(y: np.ndarray, kind: TaskKind) -> tuple[np.ndarray, Task]:
    require_choice("task", kind, TASK_KINDS)
    if kind == "classes":
        if y.ndim != 1 or not ((y >= 0) & (y < len(y)) & (y == np.floor(y))).all():
            raise InputError(
                'Classes are one column of numbers from 0. Renumber y, or set task="regression".'
            )
        y = y.astype(np.int64)
        outputs = int(y.max()) + 1
    else:
        y = y.reshape(len(y), -1).astype(np.float32)
        outputs = y.shape[1]
        if np.isinf(y).any() or (kind == "labels" and _guess_task(y) != "labels"):
            allowed = "0 or 1" if kind == "labels" else "finite"
            raise InputError(f"With task={kind}, y must be {allowed}, or NaN where it is missing.")
    if len(np.unique(y[~np.isnan(y)])) < 2:
        raise InputError("y holds a single class or value, so there is nothing to learn. Check y.")
    return y, Task(kind, numbered("", outputs))
