"""Rows of a table as they were stored, by column."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_pl.core.errors import InputError, suggestion
from gnn_pl.tables.spelling import GAPS, Spelling, folded, folded_name, listed


class Header:
    """Finds columns by name: exactly, or else whatever their letter case and spacing."""

    def __init__(self, names: Iterable[str], source: str) -> None:
        self.names, self.source = dict.fromkeys(names), source

    @cached_property
    def _alike(self) -> dict[str, list[str]]:
        alike = defaultdict(list)
        for name in self.names:
            alike[folded_name(name)].append(name)
        return alike

    def get(self, name: str) -> str | None:
        if name in self.names:
            return name
        found = self._alike.get(folded_name(name), [])
        return found[0] if len(found) == 1 else None

    def find(self, name: str, setting: str | None = None) -> str:
        if found := self.get(name):
            return found
        asked = f'{setting}="{name}"' if setting else f'"{name}", which the model needs,'
        raise InputError(
            f"{asked} is not a column of {self.source}. {suggestion(name, self.names)}"
        )


@dataclass(eq=False)
class Cells:
    """
    Args:
        columns: Arrow arrays. Those of a CSV file hold text.
        lines: Each row's number in its file, for messages.
        settled: What earlier rows of the same file have shown of each column's spelling.
        usual: What the training file showed of it.
    """

    header: Header
    columns: dict[str, Any]
    lines: np.ndarray
    spelling: Spelling = field(default_factory=Spelling)
    settled: dict[str, Any] = field(default_factory=dict)
    usual: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Any) -> "Cells":
        """From a DataFrame, an Arrow table, a dictionary of columns, or a list of dictionaries."""
        if isinstance(table, Sequence):
            names = dict.fromkeys(name for row in table for name in row)
            table = {name: [row.get(name) for row in table] for name in names}
        elif not hasattr(table, "items"):
            table = pa.table(table)
            table = dict(zip(table.column_names, table.columns, strict=True))
        columns = {str(name): arrow_column(values) for name, values in table.items()}
        if len(lengths := {len(column) for column in columns.values()}) != 1:
            raise InputError("A table needs columns, all of the same length.")
        return cls(Header(columns, "the table"), columns, np.arange(lengths.pop()) + 1)

    @staticmethod
    def is_table(x: Any) -> bool:
        rows = isinstance(x, list) and x and isinstance(x[0], Mapping)
        return bool(rows or isinstance(x, Mapping) or hasattr(x, "columns"))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> Any:
        column = self.columns[self.header.find(name)]
        return column.cast(column.type.value_type) if self.is_categorical(name) else column

    def is_categorical(self, name: str) -> bool:
        """Whether a DataFrame or a Parquet file declares it so."""
        return bool(pa.types.is_dictionary(self.columns[self.header.find(name)].type))

    def is_verbatim(self, name: str) -> bool:
        return self.header.find(name) in map(self.header.get, listed(self.spelling.verbatim))

    def folding(self, name: str) -> Callable[[str], str]:
        """Labels of this column are the same if this makes them so."""
        return str if self.is_verbatim(name) else folded

    def head(self, rows: int) -> "Cells":
        columns = {name: column[:rows] for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[:rows])

    def text(self, name: str, gaps: Sequence[str] = ()) -> Any:
        """The column as trimmed text, with null for each gap."""
        try:
            text = pc.utf8_trim_whitespace(self[name].cast(pa.string()))
        except pa.ArrowException as error:
            raise InputError(
                f'Column "{name}" of {self.header.source} holds {self[name].type}, which is not '
                "numbers, text or dates. Add it to data.ignore."
            ) from error
        given = [gap.lower() + end for gap in listed(self.spelling.missing) for end in ("", ".0")]
        gaps = ["", *given] if self.is_verbatim(name) else [*GAPS, *gaps, *given]
        return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(gaps)), None, text)

    def distinct(self, name: str, gaps: Sequence[str] = ()) -> tuple[list[str], np.ndarray]:
        """The column's different texts, and each row's place among them, or -1 for a gap."""
        text = self.text(name, gaps)
        values = text.unique().drop_null()
        return values.to_pylist(), np.asarray(pc.index_in(text, values).fill_null(-1))

    def strings(self, name: str) -> np.ndarray:
        """Each row's trimmed text, or an empty string for a gap."""
        values, places = self.distinct(name)
        return np.array([*values, ""], object)[places]

    def labels(self, name: str) -> np.ndarray:
        """Each row's folded text, or an empty string for a gap."""
        values, places = self.distinct(name)
        return np.array([*map(self.folding(name), values), ""], object)[places]

    def refusal(self, name: str, row: int | np.integer, why: str) -> InputError:
        value = str(self[name][int(row)].as_py())[:40]
        return InputError(
            f'Column "{name}" of {self.header.source} holds {value!r} in row {self.lines[row]}, '
            f"{why}"
        )


def arrow_column(values: Any) -> Any:
    """Values of one type keep it. A mixture becomes text, and a duration seconds."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = [values] if np.isscalar(values) or values is None else values
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            values = pa.array([None if value is None else str(value) for value in values])
    if pa.types.is_duration(values.type):
        return pc.divide(values, pa.scalar(timedelta(seconds=1)))
    if pa.types.is_dictionary(values.type) and _is_composite(values.type.value_type):
        return pa.array([value and str(value) for value in values.to_pylist()]).dictionary_encode()
    return values


def _is_composite(kind: pa.DataType) -> bool:
    """As the intervals of `pandas.cut` are."""
    return bool(getattr(kind, "storage_type", kind).num_fields)


def is_text(column: Any) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())
