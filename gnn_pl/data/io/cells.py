"""Rows of a table as they were stored, by column."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_pl.core.errors import InputError, suggestion
from gnn_pl.data.io.options import NA_VALUES, ReadOptions, as_list, normalize_label, normalize_name
from gnn_pl.formats.rules import CURRENT_RULES, Rules

_ROWS_SEARCHED, _COLUMNS_SEARCHED = 100_000, 50
_OTHER_DIGITS = r"[^\P{Nd}0-9]"


class Header:
    """Finds columns by name: exactly, or else whatever their letter case and spacing."""

    def __init__(self, names: Iterable[str], source: str) -> None:
        self.names, self.source = dict.fromkeys(names), source

    @cached_property
    def _alike(self) -> dict[str, list[str]]:
        alike = defaultdict(list)
        for name in self.names:
            alike[normalize_name(name)].append(name)
        return alike

    def get(self, name: str) -> str | None:
        if name in self.names:
            return name
        found = self._alike.get(normalize_name(name), [])
        return found[0] if len(found) == 1 else None

    def find(self, name: str, setting: str | None = None) -> str:
        if found := self.get(name):
            return found
        asked = f'{setting}="{name}"' if setting else f'"{name}", which the model needs,'
        raise InputError(
            f"{asked} is not a column of {self.source}. {suggestion(name, self.names)}"
        )


@dataclass(eq=False)
class FileState:
    """What all blocks of one file share, so that none is read differently from the others.

    Args:
        rules: The rules by which the file is read.
        blocks: Reads the file again, if it comes in blocks.
        formats: The decimal mark or order of dates that the file has shown for each column.
        units: The unit or the currency that the file has shown for each column.
        cache: Whatever else a look at the whole file has shown, so that it is done once.
    """

    rules: Rules = CURRENT_RULES
    blocks: Callable[[], Iterable["Cells"]] | None = None
    formats: dict[str, Any] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    cache: dict[Any, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Cells:
    """
    Args:
        columns: Arrow arrays. Those of a CSV file hold text.
        lines: Each row's number in its file, for messages.
        training_formats: The decimal mark or date order of each column in the training file.
        units: The unit that each column had there, or `None` if this is the training file.
    """

    header: Header
    columns: dict[str, Any]
    lines: np.ndarray
    options: ReadOptions = field(default_factory=ReadOptions)
    file: FileState = field(default_factory=FileState)
    training_formats: Mapping[str, Any] = field(default_factory=dict)
    units: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        # Telling a column's kind and reading it take the same steps.
        self.remembered: dict[Any, Any] = {}

    @classmethod
    def of(cls, table: Any) -> "Cells":
        """From a DataFrame, an Arrow table, a dictionary of columns, or a list of dictionaries."""
        if isinstance(table, Sequence):
            names = dict.fromkeys(name for row in table for name in row)
            table = {name: [row.get(name) for row in table] for name in names}
        if hasattr(table, "items"):
            pairs = [(str(name), values) for name, values in table.items()]
        else:
            table = pa.table(table)
            pairs = list(zip(table.column_names, table.columns, strict=True))
        require_distinct_names([name for name, _ in pairs])
        columns = {name: arrow_column(values) for name, values in pairs}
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
        return self.header.find(name) in map(self.header.get, as_list(self.options.verbatim))

    def folding(self, name: str) -> Callable[[str], str]:
        """Labels of this column are the same if this makes them so."""
        return str if self.is_verbatim(name) else normalize_label

    def take(self, rows: slice) -> "Cells":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def where(self, kept: np.ndarray) -> "Cells":
        columns = {name: column.filter(kept) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[kept])

    def all_blocks(self) -> Iterable["Cells"]:
        """The whole file that these cells are a block of."""
        if self.file.blocks is None:
            return [self]
        return (replace(block, options=self.options) for block in self.file.blocks())

    def find(self, name: str, setting: str) -> str:
        """The column that a setting names. If there is none, say where that name is instead."""
        if found := self.header.get(name):
            return found
        top = self.take(slice(_ROWS_SEARCHED))
        for place, column in enumerate(list(self.columns)[:_COLUMNS_SEARCHED]):
            labels = top.labels(column) if is_text(top[column]) else np.array([])
            if count := np.count_nonzero(labels == normalize_label(name)):
                start = f'{setting}="{name}" is not a column of {self.header.source}, but'
                if place == 0 and count == 1:
                    raise InputError(
                        f"{start} a row. If each column is a sample, set data.transpose=true."
                    )
                raise InputError(
                    f'{start} a value of "{column}". Name a column. If the file has no header, set '
                    "data.header=false."
                )
        return self.header.find(name, setting)

    def text(self, name: str, gaps: Sequence[str] = ()) -> Any:
        """The column as trimmed text, with null for each gap.

        Args:
            gaps: More spellings of a gap, for a column of quantities. Its digits become ASCII.
        """
        try:
            text = pc.utf8_trim_whitespace(self[name].cast(pa.string()))
        except pa.ArrowException as error:
            raise InputError(
                f'Column "{name}" of {self.header.source} holds {self[name].type}, which is not '
                "numbers, text or dates. Add it to data.ignore."
            ) from error
        if gaps and self.file.rules.reads_unicode_digits and _has_other_digits(text):
            text = pa.array([cell and ascii_digits(cell) for cell in text.to_pylist()], pa.string())
        given = [gap.lower() + end for gap in as_list(self.options.missing) for end in ("", ".0")]
        gaps = ["", *given] if self.is_verbatim(name) else [*NA_VALUES, *gaps, *given]
        return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(gaps)), None, text)

    def distinct(self, name: str, gaps: Sequence[str] = ()) -> tuple[list[str], np.ndarray]:
        """The column's different texts, and each row's place among them, or -1 for a gap."""
        if (key := ("distinct", name, tuple(gaps))) not in self.remembered:
            # Trimming and finding gaps is done on the different cells, which are often few.
            raw, rows = self._different(name)
            text = replace(self, columns={self.header.find(name): raw}).text(name, gaps)
            values = text.unique().drop_null()
            places = np.asarray(pc.index_in(text, values).fill_null(-1))
            places = places if rows is None else places[rows]
            self.remembered[key] = values.to_pylist(), places
        return cast(tuple[list[str], np.ndarray], self.remembered[key])

    def _different(self, name: str) -> tuple[Any, np.ndarray | None]:
        """A text column's different cells with each row's place among them, or any other whole."""
        if not is_text(column := self[name]) or len(column) == 1:
            return column, None
        if (key := ("different", name)) not in self.remembered:
            coded = pa.chunked_array(chunks(column), column.type).dictionary_encode("encode")
            coded = coded.combine_chunks()
            self.remembered[key] = coded.dictionary, np.asarray(coded.indices)
        return cast(tuple[Any, np.ndarray], self.remembered[key])

    def strings(self, name: str) -> np.ndarray:
        """Each row's trimmed text, or an empty string for a gap."""
        values, places = self.distinct(name)
        return np.array([*values, ""], object)[places]

    def labels(self, name: str) -> np.ndarray:
        """Each row's folded text, or an empty string for a gap."""
        values, places = self.distinct(name)
        return np.array([*map(self.folding(name), values), ""], object)[places]

    def cell_error(self, name: str, row: int | np.integer, why: str) -> InputError:
        value = str(self[name][int(row)].as_py())[:40]
        return InputError(
            f'Column "{name}" of {self.header.source} holds {value!r} in row {self.lines[row]}, '
            f"{why}"
        )


def ascii_digits(text: str) -> str:
    """
    >>> ascii_digits("\uff11\uff12\uff0e\uff15"), ascii_digits("\u0663 m\u00b2")
    ('12.5', '3 m\u00b2')
    """

    def plain(sign: str) -> str:
        if sign.isdecimal():
            return str(int(sign))
        return unicodedata.normalize("NFKC", sign) if "\uff01" <= sign <= "\uff5e" else sign

    return "".join(map(plain, text))


def _has_other_digits(text: Any) -> bool:
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return False
    return bool(pc.any(pc.match_substring_regex(text, _OTHER_DIGITS)).as_py())


def require_distinct_names(names: Iterable[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InputError(f'The table has {count} columns named "{name[:40]}". Rename them.')


def joined(blocks: Sequence[Cells]) -> Cells:
    if len(blocks) == 1:
        return blocks[0]
    columns = {
        name: pa.chunked_array([part for block in blocks for part in chunks(block.columns[name])])
        for name in blocks[0].columns
    }
    return replace(blocks[0], columns=columns, lines=np.concatenate([b.lines for b in blocks]))


def append_rows(first: Cells, second: Cells, needed: Sequence[str]) -> Cells:
    """With the `needed` columns of the second table's rows beneath, and gaps in the others."""
    columns, needed_set = {}, set(needed)
    for name in first.columns:
        parts = [first[name], pa.nulls(len(second), first[name].type)]
        if name in needed_set:
            parts[1] = second[name]
        if parts[0].type != parts[1].type:
            parts = [part.cast(pa.string()) for part in parts]
        columns[name] = pa.chunked_array([*chunks(parts[0]), *chunks(parts[1])], parts[0].type)
    source = f"{first.header.source} followed by {second.header.source}"
    lines = np.r_[first.lines, first.lines[-1] + second.lines]
    return replace(first, header=Header(columns, source), columns=columns, lines=lines)


def chunks(column: Any) -> list[pa.Array]:
    return list(column.chunks) if isinstance(column, pa.ChunkedArray) else [column]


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
    if pa.types.is_dictionary(values.type) and _needs_text(values.type.value_type):
        whole = pa.chunked_array(chunks(values)).unify_dictionaries().combine_chunks()
        return pa.DictionaryArray.from_arrays(whole.indices, _as_text(whole.dictionary))
    return _as_text(values) if _needs_text(values.type) else values


def _needs_text(kind: pa.DataType) -> bool:
    """Whether it is the bands of `pandas.cut`, or text in a layout that Arrow cannot compute on."""
    return getattr(kind, "extension_name", "") == "pandas.interval" or kind == pa.string_view()


def _as_text(values: Any) -> Any:
    if values.type == pa.string_view():
        return values.cast(pa.large_string())
    # As pandas writes a band to a CSV file.
    opening = "[" if values.type.closed in ("left", "both") else "("
    closing = "]" if values.type.closed in ("right", "both") else ")"
    bands = (band and f"{band['left']}, {band['right']}" for band in values.to_pylist())
    return pa.array([band and opening + band + closing for band in bands], pa.string())


def is_text(column: Any) -> bool:
    return column.type in (pa.string(), pa.large_string())
