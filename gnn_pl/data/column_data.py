"""Data sets whose inputs come from a table's columns."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from gnn_pl.core.errors import InputError
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.privacy import MIN_ROWS_PER_NAME
from gnn_pl.core.tasks import Task
from gnn_pl.core.threads import map_in_threads
from gnn_pl.data import disk
from gnn_pl.data.copies import RowIdentity, hashes
from gnn_pl.data.io import read_request as request
from gnn_pl.data.io.cells import Cells, is_text
from gnn_pl.data.io.numbers import plain_numbers
from gnn_pl.data.io.options import NUMERIC_NA_VALUES, as_list
from gnn_pl.data.preprocessing.columns import Category, Column
from gnn_pl.data.preprocessing.count_matrix import CountMatrix
from gnn_pl.data.preprocessing.molecule_column import Molecule
from gnn_pl.data.preprocessing.numeric_columns import Clock, Date, Flag, Number
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.data.preprocessing.text_column import Words
from gnn_pl.data.rows import Rows
from gnn_pl.data.user_data import UserData


@dataclass(frozen=True)
class ParsedColumns:
    """Each column's kind and parsed values. It stands in for `x` until the columns are fitted.

    Args:
        index: The indices of these rows in the columns' values.
        texts: For columns of labels, the distinct cells, and each row's index among them.
        formats, units: Each column's decimal mark or date order, and its unit, as detected.
    """

    columns: Mapping[str, tuple[type[Column], Any]]
    index: np.ndarray
    texts: Mapping[str, tuple[list[str], np.ndarray]] = field(default_factory=dict)
    formats: Mapping[str, Any] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, index: np.ndarray | slice) -> "ParsedColumns":
        return replace(self, index=self.index[index])

    def values(self, name: str) -> Any:
        """Return one column's values for these rows."""
        return self.columns[name][1][self.index]


def parse_rows(
    cells: Cells,
    kinds: Mapping[str, type[Column]],
    y: np.ndarray,
    task: Task,
    parse: Callable[[type[Column], str], Any] | None = None,
) -> Rows:
    """Parse each column as its kind, and return rows that a `ColumnData` can fit and encode.

    Args:
        parse: Takes a kind and a column's name, and replaces `kind.parse`.
    """
    columns, texts = {}, {}
    for name, kind in kinds.items():
        columns[name] = kind, parse(kind, name) if parse else kind.parse(cells, name)
        in_words = kind is Flag and is_text(cells[name]) and plain_numbers(cells, name) is None
        if kind is Category or in_words:
            texts[name] = cells.distinct(name)
    x = ParsedColumns(columns, np.arange(len(cells)), texts, cells.file.formats, cells.file.units)
    return Rows(x, y, Inputs(()), task)


def with_any_value(cells: Cells, parsed: ParsedColumns, among: np.ndarray) -> np.ndarray:
    """Narrow the `(rows,)` mask `among` to the rows in which some parsed column is not missing."""
    empty = among.copy()
    for name, (_, values) in parsed.columns.items():
        if not empty.any():
            break
        if isinstance(values, CountMatrix):  # Its texts may have stayed on disk.
            empty &= values.empty
        elif is_text(cells[name]):
            empty &= np.asarray(cells.text(name, NUMERIC_NA_VALUES).is_null())
        else:
            empty &= np.asarray(cells[name].is_null(nan_is_null=True))
    return np.asarray(among & ~empty)


@dataclass(kw_only=True, eq=False)
class ColumnData(UserData):
    """A data set whose `read` gives `ParsedColumns` columns, which are then fitted and encoded."""

    def fit_inputs(self, train: Rows) -> Callable[[Rows], Rows]:
        self._formats, self._units = dict(train.x.formats), dict(train.x.units)
        kinds = {name: kind for name, (kind, _) in train.x.columns.items()}
        # Other kinds may not be thread-safe.
        threaded = set(kinds.values()) <= {Number, Flag, Date, Clock, Category}
        fitted = map_in_threads(
            lambda name: self._fit_column(kinds[name], name, train),
            kinds,
            len(train) * threaded,
        )
        self._fitted = dict(zip(kinds, fitted, strict=True))
        self._spellings = {name: self._shared_spellings(name, train) for name in train.x.texts}
        preprocessor = self._unscreened_preprocessor()
        if not (columns := preprocessor.columns):
            raise InputError(
                "No column is left to learn from: each is a target, an identifier or constant.",
                advice="Name text in data.text, and molecules in data.smiles.",
            )
        names = tuple(name for column in columns for name in column.inputs())
        owners = tuple(column.name for column in columns for _ in column.inputs())
        counts = any(c.is_sparse and not isinstance(c, Category) for c in columns)
        inputs = Inputs(names, "counts" if counts else "numbers", columns=owners)
        dense = sum(len(column.inputs()) for column in columns if not column.is_sparse)
        if (rows := len(train)) * dense > request.MAX_CELLS:
            widest = max(columns, key=lambda column: len(column.inputs()) * (not column.is_sparse))
            raise InputError(
                f"{rows:,} rows of {dense:,} inputs are over {request.MAX_CELLS:,} values, "
                f'the limit. Each level of a category is an input, and "{widest.name}" alone has '
                f"{len(widest.inputs())}. Keep fewer rows.",
                advice="Or add such columns to data.ignore.",
            )
        if len(self._fitted) == 1 and isinstance(columns[0], Words):
            inputs = Inputs(tuple(columns[0].words), "words", columns=owners)

        def encoded(rows: Rows) -> Rows:
            x = _encode(preprocessor, rows.x)
            molecules = (rows.x.values(c.name) for c in columns if isinstance(c, Molecule))
            fingerprints = next((values.fingerprints for values in molecules), None)
            return replace(rows, x=x, inputs=inputs, fingerprints=fingerprints)

        return encoded

    def fit_preprocessor(self, train: Rows) -> Preprocessor:
        preprocessor = self._unscreened_preprocessor()
        return preprocessor if self.kept is None else preprocessor.keeping(self.kept)

    def identity(self, rows: Rows) -> RowIdentity:
        return RowIdentity([rows.x.values(name) for name in rows.x.columns], rows.y)

    def find_warnings(self, train: Rows) -> list[str]:
        used = [name for name, column in self._fitted.items() if column]
        dates = [name for name in used if isinstance(self._fitted[name], Date)]
        values = dict(zip(used, map_in_threads(train.x.values, used, len(train)), strict=True))
        return self._audit(values, dates)

    def column_notes(self) -> dict[str, list[str]]:
        notes = defaultdict(list)
        for name, column in self._fitted.items():
            notes[f"Read as {column.kind}" if column else "Left out as constant"].append(name)
        return notes

    def _fit_column(self, kind: type[Column], name: str, train: Rows) -> Column | None:
        # Duplicates of one row must not count as several rows that share a level or a word.
        rows = _without_repeats(train, name) if kind in (Category, Words, Molecule) else train.x
        # A level or a gap that only unlabelled rows have would be an input that is never trained.
        is_labelled_only = self.rules.fits_plain_columns_on_labelled_rows and not kind.has_parts
        unlabelled = None if is_labelled_only else self.unlabelled
        index = np.r_[rows.index, unlabelled.x.index] if unlabelled else rows.index
        values, fit = replace(rows, index=index).values(name), cast(Any, kind.fit)
        if "rules" in inspect.signature(fit).parameters:
            column = fit(name, values, rules=self.rules)
        else:
            column = fit(name, values)
        if isinstance(column, Molecule) and self.rules.names_fragments:
            column.fit_fragments(values, len(rows.index))
        if isinstance(column, Date) and self.rules.encodes_date_cycles:
            column.find_cycles(values)
        return cast(Column | None, column)

    def _shared_spellings(self, name: str, train: Rows) -> list[str]:
        """Return the spellings of a category's levels, or of yes and no, that several rows use."""
        rows, (texts, places) = _without_repeats(train, name), train.x.texts[name]
        found, firsts, counts = np.unique(places[rows.index], True, return_counts=True)
        shared = (found >= 0) & (counts >= MIN_ROWS_PER_NAME)
        if isinstance(column := self._fitted[name], Category):
            shared &= column.places(rows.values(name)[firsts]) >= 0
        return [texts[place] for place in found[shared]] if column else []

    def _unscreened_preprocessor(self) -> Preprocessor:
        columns = [column for column in self._fitted.values() if column]
        return Preprocessor(
            columns=columns,
            spellings=self._spellings,
            usual=self._formats,
            units=self._units,
            not_missing=as_list(self.not_missing),
        )


def _encode(preprocessor: Preprocessor, x: ParsedColumns) -> Any:
    """Encode all columns. If the counts of a text are on disk, so is the result."""
    on_disk = {
        column.name: (x.values(column.name).only(column.words), column.words)
        for column in preprocessor.columns
        if isinstance(column, Words)
        and isinstance(getattr(x.columns[column.name][1], "x", None), disk.DiskMatrix)
    }

    def encode(rows: slice) -> Any:
        texts = {name: CountMatrix(m[rows], words) for name, (m, words) in on_disk.items()}
        part = x[rows]
        return preprocessor.encode_columns(
            len(part.index), lambda column: texts.get(column.name) or part.values(column.name)
        )

    if not on_disk:
        return encode(slice(None))
    matrices = [matrix for matrix, _ in on_disk.values()]
    entries = len(preprocessor.columns) + np.sum([disk.row_lengths(m) for m in matrices], axis=0)
    blocks = disk.block_slices(8 * entries)
    return disk.DiskMatrix.of(lambda: map(encode, blocks), matrices[0].records.folder)


def _without_repeats(rows: Rows, name: str) -> ParsedColumns:
    """Drop each duplicate row that has the same value in this column as an earlier one."""
    if rows.copies is None:
        return cast(ParsedColumns, rows.x)
    pairs = np.c_[rows.copies.astype(np.uint64), hashes(rows.x.values(name))]
    return cast(ParsedColumns, rows.x[np.sort(np.unique(pairs, return_index=True, axis=0)[1])])
