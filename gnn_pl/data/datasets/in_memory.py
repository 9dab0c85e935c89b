"""The `X`, `y` and `sample_weight` of a scikit-learn estimator as a data set."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from gnn_pl.core.errors import InputError
from gnn_pl.core.tasks import Task
from gnn_pl.data.column_data import ColumnData, ParsedColumns, parse_rows
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.preprocessing.kind_detection import kind_of
from gnn_pl.data.rows import Rows
from gnn_pl.data.user_data import UserData

_MIN_ROWS = 5
_MAX_REPEATS = 4  # Above this mean weight, rows are sampled by weight and not repeated.


@dataclass(kw_only=True, eq=False)
class _MatrixData(UserData):
    has_config_keys = False

    rows: Rows

    def read(self) -> tuple[Rows, Rows]:
        return self.rows, self.rows.take(slice(0))  # The caller does the testing.


@dataclass(kw_only=True, eq=False)
class _FrameData(_MatrixData, ColumnData):
    pass


def in_memory_data(
    x: Cells | sparse.csr_array,
    y: np.ndarray,
    task: Task,
    weights: np.ndarray | None,
    **settings: Any,
) -> UserData:
    """Make a data set without test rows. A table's columns are parsed as `TableData` parses them.

    Args:
        settings: Arguments of `DataModule`, such as `val_fraction`.
    """
    if (count := len(y) if weights is None else np.count_nonzero(weights)) < _MIN_ROWS:
        raise InputError(f"Fitting needs {_MIN_ROWS} rows, but n_samples={count}.")
    if isinstance(x, Cells):
        rows = parse_rows(x, {name: kind_of(x, name) for name in x.columns}, y, task)
        return _FrameData(rows=_with_weights(rows, weights), **settings)
    rows = replace(Rows.from_arrays(x, y, task.kind), task=task)
    return _MatrixData(rows=_with_weights(rows, weights), **settings)


def _with_weights(rows: Rows, weights: np.ndarray | None) -> Rows:
    """Apply the sample weights.

    scikit-learn requires a whole-number weight to give the same model as that many copies of the
    row, in any order. So small whole weights become copies, and rows are sorted by their values.
    """
    if weights is not None:
        if (weights % 1).any() or weights[weights > 0].mean() > _MAX_REPEATS:
            return replace(rows, weights=weights).take(weights > 0)
        rows = rows.take(np.repeat(np.arange(len(rows)), weights.astype(int)))
    random = np.random.default_rng(0)
    if isinstance(rows.x, ParsedColumns):
        each = (np.unique(rows.x.values(name), return_inverse=True)[1] for name in rows.x.columns)
        keys = sum(random.random() * ranks for ranks in each)
    else:
        keys = sparse.csr_array(rows.x) @ random.random(rows.x.shape[1])
    places = np.unique(np.c_[keys, rows.y], axis=0, return_inverse=True)[1]
    return rows.take(np.argsort(places, kind="stable"))
