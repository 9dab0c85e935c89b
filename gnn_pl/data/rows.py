"""`Rows`: the examples of a data set, before scaling."""

import hashlib
import json
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from scipy import sparse

from gnn_pl.core.errors import InputError
from gnn_pl.core.inputs import Inputs, numbered
from gnn_pl.core.sparse_batch import entries, is_sparse
from gnn_pl.core.tasks import TASKS, Task
from gnn_pl.core.tasks.labels import is_binary
from gnn_pl.core.tasks.scoring import systematic_sample
from gnn_pl.data import disk

MAX_BYTES_LOADED = 2_000_000_000  # A search that needs its rows in memory gets this much of them.
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Rows:
    """A set of examples: their inputs, targets and sample weights. `from_arrays` makes one.

    Args:
        x: `(rows, inputs)`, a NumPy array or a SciPy CSR array, not yet standardised.
            With `on_disk`, it is a `DiskMatrix`, which gives such an array when it is indexed.
        y: `(rows,)` of class numbers, or `(rows, targets)`, as `task` describes.
        inputs: The names and the kind of `x`'s columns.
        task: What `y` holds.
        groups: `(rows,)`. Rows with the same number stay together in every split.
        weights: `(rows,)` of sample weights, for training and for scores.
        lines: `(rows,)`, each row's number in its file.
        fingerprints: For molecules, `(rows, 256)` of packed bits, which a baseline reads.
        copies: `(rows,)`, the same number for duplicate rows. A `DataModule` fills it in.

    >>> rows = Rows.from_arrays(np.eye(4), [0, 1, 0, 1])
    >>> len(rows), rows.inputs.names, rows.task.kind
    (4, ('x0', 'x1', 'x2', 'x3'), 'classes')
    """

    x: Any
    y: np.ndarray
    inputs: Inputs
    task: Task
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    lines: np.ndarray | None = None
    fingerprints: np.ndarray | None = None
    copies: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def on_disk(self) -> bool:
        """Whether `x` stays in a file."""
        return isinstance(self.x, disk.DiskMatrix)

    def take(self, index: np.ndarray | slice) -> "Rows":
        """Return some of the rows, in memory.

        Args:
            index: Row indices, a mask of `(rows,)`, or a slice.
        """
        return replace(self, **{name: values[index] for name, values in self._by_row().items()})

    def subset(self, index: np.ndarray | slice) -> "Rows":
        """Return some of the rows. Unlike `take`, it leaves rows on disk there.

        Args:
            index: Row indices, a mask of `(rows,)`, or a slice.
        """
        parts = {name: disk.subset(values, index) for name, values in self._by_row().items()}
        return replace(self, **parts)

    def in_memory(self, max_bytes: float = math.inf) -> "Rows":
        """Load rows that are on disk. Rows in memory are returned as they are.

        Args:
            max_bytes: If the rows are larger, load a fixed random sample of about this size.
        """
        if not self.on_disk:
            return self
        count = math.ceil(len(self) * min(max_bytes / max(self.x.nbytes, 1), 1))
        if count < len(self):
            log.info("A stage that needs its rows in memory gets %d of %d.", count, len(self))
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self))[:count]))

    def joined(self, other: "Rows") -> "Rows":
        """Return these rows followed by others.

        Args:
            other: Rows with the same inputs and task.
        """
        pairs = {name: [values, vars(other)[name]] for name, values in self._by_row().items()}
        both: Any = {name: None if p[1] is None else disk.stack(p) for name, p in pairs.items()}
        return replace(self, **both)

    def sample(self, most: int, random: np.random.Generator) -> "Rows":
        """Draw rows in proportion to their sample weights, and return them without weights.

        Args:
            most: The largest number of rows to return. They keep their order.
            random: The generator to draw with.
        """
        if self.weights is None and len(self) <= most:
            return self.in_memory()
        return replace(self.take(np.sort(self.epoch_order(random)[:most])), weights=None)

    def without_copies(self) -> "Rows":
        """Return the first row of each set of duplicates."""
        if self.copies is None:
            return self
        return self.subset(np.sort(np.unique(self.copies, return_index=True)[1]))

    def resampled(self) -> "Rows":
        """Return as many rows without sample weights, drawn by weight with a fixed seed."""
        if self.weights is None:
            return self
        drawn = np.sort(self.epoch_order(np.random.default_rng(0)))
        return replace(self.subset(drawn), weights=None)

    def epoch_order(self, random: np.random.Generator) -> np.ndarray:
        """Return `(rows,)` of shuffled row indices, in which rows repeat by their sample weight.

        Args:
            random: The generator to draw with.
        """
        order = random.permutation(len(self))
        if self.weights is None:
            return order
        edges = self.weights[order].cumsum()
        places = (np.arange(len(self)) + random.random()) * edges[-1] / len(self)
        return random.permutation(order[edges[:-1].searchsorted(places, "right")])

    def _by_row(self) -> dict[str, Any]:
        names = "x", "y", "groups", "weights", "lines", "fingerprints", "copies"
        return {name: vars(self)[name] for name in names if vars(self)[name] is not None}

    def select(self, columns: np.ndarray) -> "Rows":
        """Return all the rows, with some of the inputs.

        Args:
            columns: The indices of the inputs to keep.
        """
        names = tuple(self.inputs.names[column] for column in columns)
        owners = tuple(self.inputs.columns[i] for i in columns) if self.inputs.columns else ()
        inputs = Inputs(names, self.inputs.kind, columns=owners)
        return replace(self, x=disk.select_columns(self.x, columns), inputs=inputs)

    def fingerprint(self) -> str:
        """Return a hash of the names and values that does not depend on library versions."""
        digest = hashlib.sha256(json.dumps([self.inputs.names, self.task.outputs]).encode())
        stored = disk.row_blocks(x := self.x)
        if disk.is_sparse(x):
            columns = (block.indices.astype("i8") for block in disk.row_blocks(x))
            starts = np.r_[0, disk.row_lengths(x).cumsum()].astype("i8")
            stored = chain((block.data for block in stored), columns, [starts])
        for values in chain(stored, [self.y], [] if self.weights is None else [self.weights]):
            digest.update(np.ascontiguousarray(values).ravel().data)
        return digest.hexdigest()

    @classmethod
    def from_loader(cls, loader: Iterable[Any], task: str | None = None) -> "Rows":
        """Collect all the rows of a `DataLoader` of `(x, y)`.

        Args:
            loader: Yields pairs as `from_arrays` takes them, of tensors or arrays.
            task: `classes`, `labels` or `regression`. By default it is inferred from `y`.
        """
        batches = list(loader)
        if not batches or any(not isinstance(b, list | tuple) or len(b) != 2 for b in batches):
            raise InputError("Give arrays x and y, or a loader that yields (x, y) batches.")
        x, y = ([_array(batch) for batch in part] for part in zip(*batches, strict=True))
        return cls.from_arrays(disk.stack(x), np.concatenate(y), task)

    @classmethod
    def from_arrays(cls, x: Any, y: Any, task: str | None = None) -> "Rows":
        """Make rows from arrays, with numbered names for the inputs and outputs.

        Args:
            x: `(rows, inputs)`, dense or SciPy sparse, or `(rows, channels, height, width)`.
            y: Class numbers from 0, a column of 0 or 1 for each label, or numeric targets.
            task: `classes`, `labels` or `regression`. By default it is inferred from `y`.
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
        sums = sum(block.sum(axis=0, dtype=np.float64) for block in disk.row_blocks(x))
        if len(bad := np.flatnonzero(~np.isfinite(sums))):
            raise InputError(
                f"Input {names[bad[0]]} holds NaN or infinity. Fill or drop those values."
            )
        fitted, y = TASKS[task or _guess_task(y)].for_array(y)
        require_variety(y)
        return cls(x, y, inputs, fitted)


def _array(values: Any) -> Any:
    """Convert to a NumPy array, or to a CSR array without duplicates or stored zeros."""
    if isinstance(values, torch.Tensor):
        if not is_sparse(values):
            return values.numpy(force=True)
        starts, columns, data = (part.numpy(force=True) for part in entries(values))
        values = sparse.csr_array((data, columns, starts), shape=values.shape)
    if not sparse.issparse(values):
        return values if isinstance(values, disk.DiskMatrix) else np.asarray(values)
    values = sparse.csr_array(values, copy=True)
    values.sum_duplicates()
    values.eliminate_zeros()
    return values


def _guess_task(y: np.ndarray) -> str:
    if y.ndim == 1 and y.dtype.kind != "f":
        return "classes"
    return "labels" if is_binary(y) else "regression"


def require_variety(y: np.ndarray) -> None:
    """Raise if all rows have the same targets."""
    columns = y.reshape(len(y), -1).T
    if all(len(np.unique(column[~np.isnan(column)])) < 2 for column in columns):
        raise InputError(
            "The training rows hold a single class or value, so there is nothing to learn. Check "
            "the targets."
        )


def weighted_targets(rows: Rows) -> np.ndarray:
    """Resample the targets, so that each class is as frequent as its total sample weight."""
    if rows.weights is None:
        return rows.y
    order = np.lexsort(rows.y.reshape(len(rows), -1).T)
    return np.asarray(rows.y[order[systematic_sample(rows.weights[order], len(rows))]])
