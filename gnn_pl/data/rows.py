"""Examples in memory, in their compact form."""

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from gnn_pl.errors import InputError, require_choice
from gnn_pl.schema import TASK_KINDS, Inputs, Task, TaskKind, numbered
from gnn_pl.sparse_batch import entries, is_sparse

_FEW_VALUES = 20


@dataclass(frozen=True, eq=False)
class Rows:
    """`x`, of shape `(rows, inputs)` and not yet standardised, with its targets `y`."""

    x: Any  # A NumPy array, or a SciPy CSR array.
    y: np.ndarray
    inputs: Inputs
    task: Task
    groups: np.ndarray | None = None  # Rows with the same number stay together in every split.

    def __len__(self) -> int:
        return len(self.y)

    def take(self, index: np.ndarray | slice) -> "Rows":
        groups = None if self.groups is None else self.groups[index]
        return replace(self, x=self.x[index], y=self.y[index], groups=groups)

    def select(self, columns: np.ndarray) -> "Rows":
        names = tuple(self.inputs.names[column] for column in columns)
        return replace(self, x=self.x[:, columns], inputs=Inputs(names, self.inputs.kind))

    def fingerprint(self) -> str:
        """A hash of the names and values, which no library's version changes."""
        digest = hashlib.sha256(json.dumps([self.inputs.names, self.task.outputs]).encode())
        x = self.x
        stored = (
            [x.data, x.indices.astype("i8"), x.indptr.astype("i8")] if sparse.issparse(x) else [x]
        )
        for values in (*stored, self.y):
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()

    @classmethod
    def from_loader(cls, loader: Iterable[Any], task: TaskKind | None = None) -> "Rows":
        """All the rows of a `DataLoader` of `(x, y)`."""
        batches = list(loader)
        if not batches or any(not isinstance(b, list | tuple) or len(b) != 2 for b in batches):
            raise InputError("Give arrays x and y, or a loader that yields (x, y) batches.")
        x, y = ([_array(batch) for batch in part] for part in zip(*batches, strict=True))
        stack = sparse.vstack if sparse.issparse(x[0]) else np.concatenate
        return cls.from_arrays(stack(x), np.concatenate(y), task)

    @classmethod
    def from_arrays(cls, x: Any, y: Any, task: TaskKind | None = None) -> "Rows":
        """Rows with numbered inputs and outputs.

        Args:
            x: `(rows, inputs)`, dense or SciPy sparse, or `(rows, channels, height, width)`.
            y: Class numbers from 0, a column of 0 or 1 for each label, or numeric targets.
            task: Follows from `y` unless given.
        """
        x, y = _array(x), _array(y)
        if x.ndim < 2 or y.ndim not in (1, 2) or x.shape[0] != len(y) or 0 in x.shape + y.shape:
            raise InputError(
                f"x must be (rows, inputs) and y have as many rows, but they are {x.shape} and "
                f"{y.shape}."
            )
        for name, array in (("x", x), ("y", y)):
            if array.dtype.kind not in "buif":
                raise InputError(f"{name} must hold numbers, but holds {array.dtype}. Encode it.")
        # Measurements in a sparse format are not counts: each would be "present" in every row.
        if sparse.issparse(x) and x.nnz > math.prod(x.shape) / 2:
            x = x.toarray()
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


def _array(values: Any) -> Any:
    """A NumPy array, or a CSR array without duplicates or stored zeros."""
    if isinstance(values, torch.Tensor):
        if not is_sparse(values):
            return values.numpy(force=True)
        starts, columns, data = (part.numpy(force=True) for part in entries(values))
        values = sparse.csr_array((data, columns, starts), shape=values.shape)
    if not sparse.issparse(values):
        return np.asarray(values)
    values = sparse.csr_array(values, copy=True)
    values.sum_duplicates()
    values.eliminate_zeros()
    return values


def _guess_task(y: np.ndarray) -> TaskKind:
    if y.ndim == 1 and y.dtype.kind != "f":
        return "classes"
    return "labels" if np.isin(y[~np.isnan(y)], (0, 1)).all() else "regression"


def task_of(y: np.ndarray) -> TaskKind:
    """For targets from a file, whose type says little: its classes may be stored as floats."""
    if y.ndim > 1:
        return "labels" if np.isin(y[~np.isnan(y)], (0, 1)).all() else "regression"
    if y.dtype.kind in "bU":
        return "classes"
    values = np.unique(y)
    if (values != values.round()).any():
        return "classes" if len(values) == 2 else "regression"
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    repeated = len(y) >= 3 * len(values)
    return "classes" if repeated and (numbered or len(values) <= _FEW_VALUES) else "regression"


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
        y = y.reshape(len(y), -1).astype(np.float32 if kind == "labels" else np.float64)
        outputs = y.shape[1]
        if np.isinf(y).any() or (kind == "labels" and _guess_task(y) != "labels"):
            allowed = "0 or 1" if kind == "labels" else "finite"
            raise InputError(f"With task={kind}, y must be {allowed}, or NaN where it is missing.")
    require_variety(y)
    return y, Task(kind, numbered("", outputs))


def require_variety(y: np.ndarray) -> None:
    columns = y.reshape(len(y), -1).T
    if all(len(np.unique(column[~np.isnan(column)])) < 2 for column in columns):
        raise InputError(
            "The training rows hold a single class or value, so there is nothing to learn. Check "
            "the targets."
        )
