"""Reading any column of a table as text by which to group its rows."""

import numpy as np

from gnn_pl.data.io.cells import Cells
from gnn_pl.data.io.numbers import plain_numbers
from gnn_pl.data.preprocessing.kind_detection import kind_of
from gnn_pl.data.preprocessing.numeric_columns import Date


def group_labels(cells: Cells, name: str) -> np.ndarray:
    """Return `(rows,)` of text: labels, normalized numbers, or days. A missing value is empty."""
    if (numbers := plain_numbers(cells, name)) is not None:
        return np.array(["" if np.isnan(value) else f"{value:.15g}" for value in numbers], object)
    if kind_of(cells, name) is Date:
        days = np.floor(Date.parse(cells, name))
        texts = np.nan_to_num(days).astype(int).astype("datetime64[D]").astype(str)
        return np.where(np.isnan(days), "", texts).astype(object)
    return np.asarray(cells.labels(name), object)
