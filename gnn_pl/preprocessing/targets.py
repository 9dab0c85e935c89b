"""Telling from a file's targets what kind of task they set."""

from collections.abc import Sequence

import numpy as np

from gnn_pl.core.errors import InputError
from gnn_pl.core.tasks.labels import is_binary
from gnn_pl.preprocessing.columns import Category, Date, Number
from gnn_pl.preprocessing.kinds import kind_of
from gnn_pl.tables.cells import Cells
from gnn_pl.tables.numbers import look_like_numbers, read_numbers

_FEW_VALUES = 20


def kind_of_array(y: np.ndarray) -> str:
    """For targets from a file, whose type says little: its classes may be stored as floats."""
    if y.ndim > 1:
        return "labels" if is_binary(y) else "regression"
    if y.dtype.kind in "bU":
        return "classes"
    values = np.unique(y)
    if (values != values.round()).any():
        return "classes" if len(values) == 2 else "regression"
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    repeated = len(y) >= 3 * len(values)
    return "classes" if repeated and (numbered or len(values) <= _FEW_VALUES) else "regression"


def kind_of_columns(cells: Cells, names: Sequence[str]) -> str:
    kinds = [kind_of(cells, name) for name in names]
    if Date in kinds:
        raise InputError(f'The target "{names[kinds.index(Date)]}" holds dates. Use a number.')
    sizes = [len(set(cells.labels(name)) - {""}) for name in names]
    if len(names) > 1:
        if max(sizes) <= 2:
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
    if len(texts) <= 20 and not (fits := look_like_numbers(texts)).all():
        raise InputError(
            f'The target "{names[0]}" holds numbers, and also "{texts[fits.argmin()]}". Add that '
            "to data.missing, or set data.task=classes."
        )
    values = read_numbers(cells, names[0])
    return kind_of_array(values[~np.isnan(values)]) if sizes[0] else "classes"
