"""Detecting the kind of task, such as classes or regression, from a file's targets."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from gnn_pl.core.errors import InputError
from gnn_pl.core.tasks.labels import is_binary
from gnn_pl.data.io.cells import Cells, ascii_digits
from gnn_pl.data.io.numbers import look_like_numbers, read_numbers
from gnn_pl.data.io.units import split_units
from gnn_pl.data.preprocessing.columns import Category
from gnn_pl.data.preprocessing.kind_detection import kind_of
from gnn_pl.data.preprocessing.numeric_columns import Clock, Date, Number

_FEW_VALUES = 20
_ROWS, _INPUTS, _BANDS = 20_000, 1000, 5


def kind_of_array(y: np.ndarray, x: Callable[[], Any] | None) -> str:
    """Detect the task from the values of `y`, since a file may store classes as floats.

    `x` returns the `(rows, inputs)` features, which help to tell numbered classes from a count.
    """
    if y.ndim > 1:
        return "labels" if is_binary(y) else "regression"
    if y.dtype.kind in "bU":
        return "classes"
    values = np.unique(y)
    if (values != values.round()).any():
        return "classes" if len(values) == 2 else "regression"
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    repeated = len(y) >= 3 * len(values)
    if not repeated or len(values) <= _FEW_VALUES or not numbered:
        return "classes" if repeated and len(values) <= _FEW_VALUES else "regression"
    return "regression" if x and _is_ordered((y - values[0]).astype(int), x()) else "classes"


def _is_ordered(codes: np.ndarray, x: Any) -> bool:
    """Tell whether rows with adjacent targets are similar, as for a count but not for classes."""
    step = -(-len(codes) // _ROWS)
    codes, x = codes[::step], x[::step, :_INPUTS]
    x = x.toarray() if sparse.issparse(x) else x
    x = np.nan_to_num(StandardScaler().fit_transform(x)) if x.shape[1] else x
    counts, inputs = np.bincount(codes), int(np.count_nonzero(np.abs(x).sum(0)))

    def explained(groups: np.ndarray) -> float:
        """Return the inputs' sum of squares between the groups, minus its expected value."""
        members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        sizes = np.bincount(groups)
        between = ((members @ x) ** 2).sum(1) / sizes.clip(min=1)
        return float(between.sum() - inputs * (np.count_nonzero(sizes) - 1))

    by_value = explained(codes)
    in_bands = explained(_BANDS * (counts.cumsum() - 1)[codes] // len(codes))
    if by_value > 4 * (2 * len(counts) * max(inputs, 1)) ** 0.5:
        return in_bands > by_value / 2
    # The inputs do not decide it. Classes are usually balanced, whereas a count has tails.
    return bool(counts.max() > 4 * counts.min())


def kind_of_columns(cells: Cells, names: Sequence[str], numeric: Sequence[str]) -> str:
    """Detect the task from the target columns `names`, helped by the `numeric` input columns."""
    kinds = [kind_of(cells, name) for name in names]
    if Date in kinds:
        raise InputError(f'The target "{names[kinds.index(Date)]}" holds dates. Use a number.')
    if Clock in kinds and len(cells.distinct(names[kinds.index(Clock)])[0]) > _FEW_VALUES:
        raise InputError(f'The target "{names[kinds.index(Clock)]}" holds times. Use a number.')
    if len(names) > 1:
        if all(len(set(cells.labels(name)) - {""}) <= 2 for name in names):
            return "labels"
        if Category in kinds:
            raise InputError(
                f'Several targets must be all numbers or all two-valued, and "'
                f'{names[kinds.index(Category)]}" is not a number. Train a model for each.'
            )
        return "regression"
    if kinds[0] is not Number:
        return "classes"
    texts = cells.distinct(names[0])[0]
    if len(texts) <= _FEW_VALUES and not (fits := _are_quantities(texts)).all():
        raise InputError(
            f'The target "{names[0]}" holds numbers, and also "{texts[fits.argmin()]}". Add that '
            "to data.missing, or set data.task=classes."
        )
    values = read_numbers(cells, names[0])
    if not (known := ~np.isnan(values)).any():
        return "classes"

    def inputs() -> np.ndarray:
        columns = [read_numbers(cells, name)[known] for name in numeric[:_INPUTS]]
        return np.reshape(columns, (len(columns), known.sum())).T

    return kind_of_array(values[known], inputs if cells.file.rules.detects_count_targets else None)


def _are_quantities(texts: list[str]) -> np.ndarray:
    numbers = split_units(pa.array(map(ascii_digits, texts), pa.string()))[0]
    return look_like_numbers(numbers.to_pylist())
