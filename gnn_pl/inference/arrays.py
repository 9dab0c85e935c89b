"""Predicting for `.npz` and svmlight files, a block at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from gnn_pl.core.errors import InputError
from gnn_pl.data.io.arrays import read_npz, read_svmlight, svmlight_columns
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.io.labels import TableTargets
from gnn_pl.data.outliers import require_real_targets
from gnn_pl.data.preprocessing.row_checks import DoubtCounter
from gnn_pl.inference.labelled_predictions import Batch
from gnn_pl.inference.model import TrainedModel
from gnn_pl.inference.predictor import Predictor

_BLOCK = 512


def predictions(decisions: Predictor, source: Path, tally: DoubtCounter) -> Iterator[pa.Table]:
    """A row of predictions, with its warning, for each row of the file's `x`."""
    x = _read(decisions.model, source, needs_y=False)[0]
    for start in range(0, x.shape[0], _BLOCK):
        given = x[start : start + _BLOCK]
        batch, notes = decisions.model.preprocessor.checked_array(given, tally)
        notes["warning"] = pa.array(notes["warning"], pa.string())
        yield pa.table(decisions.columns(given, batch) | notes)


def labelled(
    model: TrainedModel, source: Path, tally: DoubtCounter, not_missing: list[str]
) -> Iterator[Batch]:
    """Batches of the file's rows that have a target."""
    (x, stored), task = _read(model, source, needs_y=True), model.task
    columns = stored.reshape(len(stored), -1).T
    if len(columns) != len(task.target_columns):
        raise InputError(
            f"{source} has {len(columns)} targets, and the model has {len(task.target_columns)}."
        )
    y, known = task.read(
        TableTargets([Cells.of(dict(zip(task.target_columns, columns, strict=True)))])
    )
    if model.preprocessor.rules.refuses_missing_codes:
        require_real_targets(y, task, not_missing)
    rows = np.flatnonzero(known)
    for start in range(0, len(rows), _BLOCK):
        some = rows[start : start + _BLOCK]
        batch = model.preprocessor.from_array(x[some], tally)
        yield Batch(batch, torch.from_numpy(task.encode(y[some])))


def _read(model: TrainedModel, source: Path, needs_y: bool) -> tuple[Any, np.ndarray]:
    if not source.is_file():
        raise InputError(f"{source} is not a file. Check the path.")
    is_npz, preprocessor = source.suffix.lower() == ".npz", model.preprocessor
    x: Any
    x, y = read_npz(source, needs_y) if is_npz else read_svmlight(source)
    if not x.shape[0]:
        raise InputError(f"{source} has no rows.")
    if is_npz:
        return x, y
    width, first = preprocessor.width or len(preprocessor.needed), preprocessor.first_index
    if first is None and not (0 in x.indices or x.shape[1] > width):
        raise InputError(
            f"The model does not know whether the indices in {source} start at 0 or at 1. Give the "
            "rows as an .npz file or a table."
        )
    first = int(0 not in x.indices) if first is None else first
    if x.shape[1] > first + width or (first and 0 in x.indices):
        raise InputError(
            f"{source} has indices from {x.indices.min()} to {x.indices.max()}, and the model "
            f"reads those from {first} to {first + width - 1}."
        )
    return svmlight_columns(x, first, width), y
