"""A table's raw cells, stored by column, before they are parsed as numbers or dates."""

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
    """A table's column names. A lookup that has no exact match ignores letter case and spacing."""

    def __init__(self, names: Iterable[str], source: str) -> None:
        self.names, self.source = dict.fromkeys(names), source

    @cached_property
    def _by_normalized_name(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.names:
            names[normalize_name(name)].append(name)
        return names

    def get(self, name: str) -> str | None:
        """Return the name as the table writes it, or `None` unless exactly one column matches."""
        if name in self.names:
            return name
        found = self._by_normalized_name.get(normalize_name(name), [])
        return found[0] if len(found) == 1 else None

    def find(self, name: str, setting: str | None = None) -> str:
        """Like `get`, but raise if there is no match. The error names `setting`, if given."""
        if found := self.get(name):
            return found
        asked = f'{setting}="{name}"' if setting else f'"{name}", which the model needs,'
        hint = suggestion(name, self.names)
        raise InputError(f"{asked} is not a column of {self.source}. {hint}")


@dataclass(eq=False)
class FileState:
    """The state that all blocks of one file share, so that they are all parsed the same way.

    Args:
        rules: The rules by which the file is read.
        blocks: Reads the whole file again, if it is streamed in blocks.
        formats: The decimal mark or date order that was detected for each column.
        units: The unit or currency that was detected for each column.
        cache: Other results of scanning the whole file, so that each scan runs once.
    """

    rules: Rules = CURRENT_RULES
    blocks: Callable[[], Iterable["Cells"]] | None = None
    formats: dict[str, Any] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    cache: dict[Any, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Cells:
    """The rows of a table, or one block of them, as Arrow columns.

    Args:
        columns: Arrow arrays. Those of a CSV file hold text.
        lines: Each row's number in its file, for messages.
        training_formats: The decimal mark or date order of each column in the training file.
        units: The unit of each column in the training file, or `None` if this is that file.
    """

    header: Header
    columns: dict[str, Any]
    lines: np.ndarray
    options: ReadOptions = field(default_factory=ReadOptions)
    file: FileState = field(default_factory=FileState)
    training_formats: Mapping[str, Any] = field(default_factory=dict)
    units: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        # Detecting a column's kind and parsing it share steps, whose results are cached here.
        self.remembered: dict[Any, Any] = {}

    @classmethod
    def of(cls, table: Any) -> "Cells":
        """Build from a DataFrame, an Arrow table, a dict of columns, or a list of dicts."""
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
        """Tell whether `x` has named columns, so that `of` accepts it."""
        rows = isinstance(x, list) and x and isinstance(x[0], Mapping)
        return bool(rows or isinstance(x, Mapping) or hasattr(x, "columns"))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> Any:
        column = self.columns[self.header.find(name)]
        return column.cast(column.type.value_type) if self.is_categorical(name) else column

    def is_categorical(self, name: str) -> bool:
        """Tell whether a DataFrame or a Parquet file declares the column categorical."""
        return bool(pa.types.is_dictionary(self.columns[self.header.find(name)].type))

    def is_verbatim(self, name: str) -> bool:
        """Tell whether the column is in `data.verbatim`, so that its labels stay as written."""
        return self.header.find(name) in map(self.header.get, as_list(self.options.verbatim))

    def folding(self, name: str) -> Callable[[str], str]:
        """Return the function that normalizes this column's labels before they are compared."""
        return str if self.is_verbatim(name) else normalize_label

    def take(self, rows: slice) -> "Cells":
        """Return a slice of the rows."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def where(self, kept: np.ndarray) -> "Cells":
        """Return the rows for which the mask `kept` is true."""
        columns = {name: column.filter(kept) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[kept])

    def all_blocks(self) -> Iterable["Cells"]:
        """Return every block of the file that these cells come from."""
        if self.file.blocks is None:
            return [self]
        return (replace(block, options=self.options) for block in self.file.blocks())

    def find(self, name: str, setting: str) -> str:
        """Find the column that a setting names. If the name is a value, the error says so."""
        if found := self.header.get(name):
            return found
        top = self.take(slice(_ROWS_SEARCHED))
        for position, column in enumerate(list(self.columns)[:_COLUMNS_SEARCHED]):
            labels = top.labels(column) if is_text(top[column]) else np.array([])
            if count := np.count_nonzero(labels == normalize_label(name)):
                start = f'{setting}="{name}" is not a column of {self.header.source}, but'
                if position == 0 and count == 1:
                    raise InputError(
                        f"{start} a row. If each column is a sample, set data.transpose=true."
                    )
                raise InputError(
                    f'{start} a value of "{column}". Name a column. If the file has no header, set '
                    "data.header=false."
                )
        return self.header.find(name, setting)

    def text(self, name: str, na_values: Sequence[str] = ()) -> Any:
        """Return the column as trimmed text, with null for each missing value.

        `na_values` are more texts that mean missing. Passing any also converts digits to ASCII.
        """
        try:
            text = pc.utf8_trim_whitespace(self[name].cast(pa.string()))
        except pa.ArrowException as error:
            raise InputError(
                f'Column "{name}" of {self.header.source} holds {self[name].type}, which is not '
                "numbers, text or dates.",
                advice="Add it to data.ignore.",
            ) from error
        if na_values and self.file.rules.reads_unicode_digits and _has_other_digits(text):
            text = pa.array([cell and ascii_digits(cell) for cell in text.to_pylist()], pa.string())
        given = [na.lower() + end for na in as_list(self.options.missing) for end in ("", ".0")]
        na_values = ["", *given] if self.is_verbatim(name) else [*NA_VALUES, *na_values, *given]
        return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(na_values)), None, text)

    def distinct(self, name: str, na_values: Sequence[str] = ()) -> tuple[list[str], np.ndarray]:
        """Return the distinct texts, and each row's index into them, or -1 if it is missing."""
        if (key := ("distinct", name, tuple(na_values))) not in self.remembered:
            # Only the distinct cells, which are often few, are trimmed and checked.
            raw, rows = self._dictionary_encoded(name)
            text = replace(self, columns={self.header.find(name): raw}).text(name, na_values)
            values = text.unique().drop_null()
            codes = np.asarray(pc.index_in(text, values).fill_null(-1))
            codes = codes if rows is None else codes[rows]
            self.remembered[key] = values.to_pylist(), codes
        return cast(tuple[list[str], np.ndarray], self.remembered[key])

    def _dictionary_encoded(self, name: str) -> tuple[Any, np.ndarray | None]:
        """Return a text column's distinct cells and row codes, or else the column and `None`."""
        if not is_text(column := self[name]) or len(column) == 1:
            return column, None
        if (key := ("encoded", name)) not in self.remembered:
            coded = pa.chunked_array(chunks(column), column.type).dictionary_encode("encode")
            coded = coded.combine_chunks()
            self.remembered[key] = coded.dictionary, np.asarray(coded.indices)
        return cast(tuple[Any, np.ndarray], self.remembered[key])

    def strings(self, name: str) -> np.ndarray:
        """Return each row's trimmed text, or an empty string if it is missing."""
        values, codes = self.distinct(name)
        return np.array([*values, ""], object)[codes]

    def labels(self, name: str) -> np.ndarray:
        """Return each row's normalized label, or an empty string if it is missing."""
        values, codes = self.distinct(name)
        return np.array([*map(self.folding(name), values), ""], object)[codes]

    def cell_error(
        self, name: str, row: int | np.integer, reason: str, advice: str = ""
    ) -> InputError:
        """Build an error that quotes a cell and its row number, and ends with `reason`."""
        value = str(self[name][int(row)].as_py())[:40]
        column = f'Column "{name}" of {self.header.source}'
        return InputError(f"{column} holds {value!r} in row {self.lines[row]}, {reason}", advice)


def ascii_digits(text: str) -> str:
    """Convert the digits of other scripts, and full-width characters, to ASCII.

    >>> ascii_digits("\uff11\uff12\uff0e\uff15"), ascii_digits("\u0663 m\u00b2")
    ('12.5', '3 m\u00b2')
    """

    def to_ascii(char: str) -> str:
        if char.isdecimal():
            return str(int(char))
        return unicodedata.normalize("NFKC", char) if "\uff01" <= char <= "\uff5e" else char

    return "".join(map(to_ascii, text))


def _has_other_digits(text: Any) -> bool:
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return False
    return bool(pc.any(pc.match_substring_regex(text, _OTHER_DIGITS)).as_py())


def require_distinct_names(names: Iterable[str]) -> None:
    """Raise if two columns have the same name."""
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InputError(f'The table has {count} columns named "{name[:40]}". Rename them.')


def joined(blocks: Sequence[Cells]) -> Cells:
    """Concatenate consecutive blocks of one file."""
    if len(blocks) == 1:
        return blocks[0]
    columns = {
        name: pa.chunked_array([part for block in blocks for part in chunks(block.columns[name])])
        for name in blocks[0].columns
    }
    return replace(blocks[0], columns=columns, lines=np.concatenate([b.lines for b in blocks]))


def append_rows(first: Cells, second: Cells, needed: Sequence[str]) -> Cells:
    """Append the second table's rows. Only its `needed` columns are used; the rest are missing."""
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
    """Return the arrays that make up an Arrow column, whether it is chunked or not."""
    return list(column.chunks) if isinstance(column, pa.ChunkedArray) else [column]


def arrow_column(values: Any) -> Any:
    """Convert values to an Arrow column. Mixed types become text, and durations seconds."""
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
    """Tell whether it is a pandas interval, or a string layout that Arrow cannot compute on."""
    return getattr(kind, "extension_name", "") == "pandas.interval" or kind == pa.string_view()


def _as_text(values: Any) -> Any:
    if values.type == pa.string_view():
        return values.cast(pa.large_string())
    # Write each interval as pandas writes it to a CSV file.
    opening = "[" if values.type.closed in ("left", "both") else "("
    closing = "]" if values.type.closed in ("right", "both") else ")"
    bands = (band and f"{band['left']}, {band['right']}" for band in values.to_pylist())
    return pa.array([band and opening + band + closing for band in bands], pa.string())


def is_text(column: Any) -> bool:
    """Tell whether an Arrow column holds strings."""
    return column.type in (pa.string(), pa.large_string())
