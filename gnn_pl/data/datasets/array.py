"""A user's own numbers, from an `.npz` or an svmlight file."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from gnn_pl.core.errors import InputError, require, require_flag
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.tasks import TASKS, Task
from gnn_pl.data import disk
from gnn_pl.data.disk_cache import cached_matrix, stays_on_disk
from gnn_pl.data.io.arrays import npz_blocks, npz_size, read_npz, read_svmlight, svmlight_columns
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.data.preprocessing.scaling import (
    MAX_DENSIFIED,
    CountScaling,
    SparseScaling,
    are_counts,
)
from gnn_pl.data.preprocessing.task_detection import kind_of_array
from gnn_pl.data.rows import Rows
from gnn_pl.data.user_data import UserData

log = logging.getLogger(__name__)
Part = tuple[Any, np.ndarray]


@dataclass(kw_only=True, eq=False)
class ArrayData(UserData):
    """Your own arrays. Inputs are named `x0`, `x1`, ... Rows without a target are left out.

    Args:
        path: An `.npz` with arrays `x` and `y`. Any other file is read as svmlight.
        test_path: Test rows in the same format. Without it they are split off.
        task: `classes`, `labels` or `regression`. By default it follows from `y`.
        counts: Whether an svmlight file's values are counts, which get TF-IDF. By default they
            are if all are whole numbers from 0, most are absent, and they are unlike a table.
        not_missing: Real target values, such as -999, that look like codes for a missing value.
        on_disk: Keep the `x` of an `.npz` in a file, and read a batch at a time. By default this
            is done if it takes more than 256 MB.
        cache_dir: Where that file is kept for later runs. Without it, the file is temporary.
        data_dir, val_fraction, test_fraction, split_seed: As for `DataModule`.
        batch_size, folds, fold, class_weights: Likewise.

    >>> np.savez("rows.npz", x=np.eye(50), y=["a", "b"] * 25)
    >>> data = ArrayData(path="rows.npz")
    >>> data.setup()
    >>> data.train.x.shape
    (36, 50)
    """

    path: Path | str | None = None
    test_path: Path | str | None = None
    task: str | None = None
    counts: bool | None = None
    on_disk: bool | None = None
    cache_dir: Path | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.path, Path | str), "path", self.path, "an .npz or svmlight file")
        require(
            isinstance(self.test_path, Path | str | None), "test_path", self.test_path, "a file"
        )
        if self.task is not None:
            TASKS.require(self.task)
        if self.counts is not None:
            require_flag("counts", self.counts)

    def read(self) -> tuple[Rows, Rows | None]:
        paths = [
            Path(path).expanduser() for path in (self.path, self.test_path) if path is not None
        ]
        for path in paths:
            if not path.is_file():
                raise InputError(f"{path} is not a file. Check data.path and data.test_path.")
        is_npz = paths[0].suffix.lower() == ".npz"
        self._first_index: int | None = None
        parts = self._read_npz(paths) if is_npz else self._read_svmlight(paths)
        if len({(x.shape[1:], y.shape[1:], y.dtype.kind == "U") for x, y in parts}) > 1:
            raise InputError(
                f"{paths[0]} and {paths[1]} differ in their columns or kind of target."
            )
        parts = [_with_targets(*part, path) for part, path in zip(parts, paths, strict=True)]
        x, y = disk.stack([x for x, _ in parts]), np.concatenate([y for _, y in parts])
        rows, cut = self._rows(x, y), len(parts[0][1])
        log.info("%s Set data.task to change that.", rows.task.summary())
        if sparse.issparse(x):
            rows = self._as_counts_or_not(rows)
        return (
            (rows, None)
            if cut == len(y)
            else (rows.subset(slice(cut)), rows.subset(slice(cut, None)))
        )

    def fit_preprocessor(self, train: Rows) -> Preprocessor:
        fitted = replace(super().fit_preprocessor(train), first_index=self._first_index)
        if not sparse.issparse(train.x):
            return fitted
        if self._are_counts(train.x):
            return replace(fitted, scaling=CountScaling.fit(train.x))
        return replace(fitted, scaling=SparseScaling.fit(train.x, self.rules))

    def _read_npz(self, paths: list[Path]) -> list[Part]:
        sizes = list(map(npz_size, paths))
        if self.on_disk and not all(sizes):
            log.warning("Only an x of numbers in C order can stay on disk, so this x is loaded.")
        if not (stays_on_disk(self.on_disk, sum(sizes)) and all(sizes)):
            return list(map(read_npz, paths))
        return [read_npz(path, x=self._copy_to_disk(path)) for path in paths]

    def _copy_to_disk(self, path: Path) -> disk.DiskMatrix:
        def build(writer: disk.MatrixWriter) -> dict[str, Any]:
            for block in npz_blocks(path, disk.BLOCK_BYTES):
                writer.append(block)
            return {}

        return cached_matrix(self.cache_dir, [path], path.absolute(), build)[0]

    def _read_svmlight(self, paths: list[Path]) -> list[Part]:
        """Read the files, and give them the same width and the same first index."""
        require(not self.on_disk, "data.on_disk", self.on_disk, "null for an svmlight file")
        parts = [read_svmlight(path) for path in paths]
        if not parts[0][0].nnz:
            raise InputError(f"{paths[0]} has no index:value pairs, so it is not an svmlight file.")
        self._first_index = first = int(all(0 not in x.indices for x, _ in parts))
        width = max(x.shape[1] for x, _ in parts) - first
        return [(svmlight_columns(x, first, width), y) for x, y in parts]

    def _are_counts(self, x: Any) -> bool:
        if self.counts is not None:
            return self.counts
        return sparse.issparse(x) and are_counts(x, self.rules)

    def _as_counts_or_not(self, rows: Rows) -> Rows:
        counts = self._are_counts(rows.x)
        what = "counts, and get TF-IDF" if counts else "measurements, and keep their sizes"
        log.info("The values are taken for %s. Set data.counts to change that.", what)
        if counts:
            return replace(
                rows, x=sparse.csr_array(rows.x), inputs=Inputs(rows.inputs.names, "counts")
            )
        # Searches see only whether a sparse value is there, and a measurement's size matters.
        if sparse.issparse(rows.x) and math.prod(rows.x.shape) <= MAX_DENSIFIED:
            return replace(rows, x=rows.x.toarray(), inputs=Inputs(rows.inputs.names))
        return rows

    def _rows(self, x: Any, y: np.ndarray) -> Rows:
        inputs = (lambda: x) if self.rules.detects_count_targets else None
        task = self.task or kind_of_array(y, inputs)
        if not TASKS[task].has_classes or y.ndim > 1:
            return Rows.from_arrays(x, y, task)
        classes, numbers = np.unique(y, return_inverse=True)
        names = tuple(str(c).removesuffix(".0") if y.dtype.kind == "f" else str(c) for c in classes)
        return replace(Rows.from_arrays(x, numbers, task), task=Task(task, names))


def _with_targets(x: Any, y: np.ndarray, path: Path) -> Part:
    missing = y == "" if y.dtype.kind == "U" else np.isnan(y)
    known = ~missing.all(axis=tuple(range(1, y.ndim)))
    if not known.any():
        raise InputError(f"{path} has no row with a target.")
    if known.all():
        return x, y
    log.warning("%d rows of %s have no target, and are left out.", (~known).sum(), path)
    return disk.subset(x, known), y[known]
