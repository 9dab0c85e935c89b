"""A run's test rows with their predictions, as a table."""

import numpy as np
import pyarrow as pa
from torch import Tensor

from gnn_pl.core.tasks import Labels, Task
from gnn_pl.data.module import DataModule


def tested_table(task: Task, data: DataModule, outputs: Tensor) -> pa.Table:
    """Build the table of each test row's identifiers, true targets and predictions."""
    rows = data.test
    truths, columns = rows.y.reshape(len(rows), -1).T, data.row_names(rows)
    # An identifier must not take the place of a column that follows.
    reserved = {"weight", *task.prediction_columns(outputs[:1])}
    columns = {
        f"input_{k}" if k in reserved or k.startswith("true_") else k: v for k, v in columns.items()
    }
    columns |= {} if rows.weights is None else {"weight": rows.weights}
    for place, (name, truth) in enumerate(zip(task.target_columns, truths, strict=False)):
        labels: tuple[str, ...] | None
        labels = task.answers[place] if isinstance(task, Labels) and task.answers else None
        labels = task.outputs if task.has_classes else labels
        gaps = np.isnan(truth)
        values = np.array(labels)[np.nan_to_num(truth).astype(int)] if labels else truth
        columns[f"true_{name}"] = pa.array(values, mask=gaps)
    return pa.table(columns | task.prediction_columns(outputs))
