"""Reading the columns of a table that decide how its rows are split: groups and times."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from gnn_pl.core.errors import InputError, short_list
from gnn_pl.data.column_data import ParsedColumns
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.io.numbers import read_numbers
from gnn_pl.data.preprocessing.columns import Column
from gnn_pl.data.preprocessing.kind_detection import kind_of, named_like_identifier
from gnn_pl.data.preprocessing.molecule_column import Molecule
from gnn_pl.data.preprocessing.numeric_columns import Date, Number

_MIN_GROUPS = 20


def group_numbers(name: str, parts: Sequence[Cells], index: np.ndarray) -> np.ndarray:
    """Number the groups of these rows of `parts[0]`. A row without a group forms its own."""
    labels = parts[0].labels(name)[index]
    for cells in parts[1:]:
        if cells.header.get(name) and (both := set(labels) & set(cells.labels(name)) - {""}):
            raise InputError(
                f'{name} "{min(both)}" has rows in both data.path and data.test_path. Move '
                "them to one side, or leave out data.group."
            )
    codes = np.unique(labels, return_inverse=True)[1]
    return np.where(labels == "", -1 - np.arange(len(index)), codes)


def repeated_identifier(cells: Cells, identifiers: Sequence[str]) -> str | None:
    """Return the identifier column with the most distinct values, among those that repeat."""
    sizes = {}
    for name in filter(named_like_identifier, identifiers):
        values, places = cells.distinct(name)
        is_index = re.match(r"unnamed|index|row", name, re.IGNORECASE)
        if _MIN_GROUPS <= len(values) < np.count_nonzero(places >= 0) and not is_index:
            sizes[name] = len(values)
    return max(sizes, key=sizes.__getitem__, default=None)


def scaffold_numbers(x: ParsedColumns) -> np.ndarray:
    """Number the scaffolds of the first column of molecules."""
    name = next((name for name, (kind, _) in x.columns.items() if kind is Molecule), None)
    if name is None:
        raise InputError("data.split=scaffold needs molecules. Name their column in data.smiles.")
    from gnn_pl.data.preprocessing.descriptors import scaffolds

    molecules = x.values(name)
    return np.unique(scaffolds(molecules.records, molecules.rules), return_inverse=True)[1]


def time_column(cells: Cells, asked: str | None, kinds: Mapping[str, type[Column]]) -> str:
    """Return the name of the time column: `asked`, or else the only column of dates."""
    if asked is None:
        if len(dates := [name for name, kind in kinds.items() if kind is Date]) != 1:
            found = f"several: {short_list(dates)}" if dates else "none"
            raise InputError(
                f"data.split=time needs one column of dates, and there are {found}. Set data.time."
            )
        return dates[0]
    if (kind := kind_of(cells, name := cells.find(asked, "data.time"))) not in (Date, Number):
        raise InputError(
            f'data.time="{name}" holds {kind.kind}, such as "{cells.strings(name)[0]}". It must '
            "hold numbers, or dates such as 2020-03-01."
        )
    if kind is Number:
        years, months = np.modf(read_numbers(cells, name))
        if ((months >= 1) & (months <= 12) & (abs(years - 0.2) < 0.01)).all():
            raise cells.cell_error(name, 0, "which seems to be month.year. Write it as 2020-01-01.")
    return name


def read_times(cells: Cells, name: str, kind: type[Column], needed: np.ndarray) -> np.ndarray:
    """Parse the time column, and raise if a `needed` row has no time."""
    times = np.asarray(kind.parse(cells, name))
    if (bad := needed & np.isnan(times)).any():
        raise cells.cell_error(
            name, bad.argmax(), "and data.split=time needs a time for every row."
        )
    return times
