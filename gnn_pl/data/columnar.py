"""Data sets whose inputs come from a table's columns."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gnn_pl.core.errors import InputError
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.threads import for_each
from gnn_pl.data.audit import audit
from gnn_pl.data.own import OwnData
from gnn_pl.data.rows import Rows
from gnn_pl.preprocessing.columns import Category, Column
from gnn_pl.preprocessing.compounds import Molecule
from gnn_pl.preprocessing.counts import Words
from gnn_pl.preprocessing.preprocessor import Preprocessor
from gnn_pl.preprocessing.quantities import Clock, Date, Flag, Number
from gnn_pl.tables import request
from gnn_pl.tables.cells import Cells, is_text
from gnn_pl.tables.numbers import plain_numbers

_MOST_SPELLINGS = 2000


@dataclass(frozen=True)
class Parsed:
    """Each column's kind and values. It stands in for `x` until the training rows are known."""

    columns: Mapping[str, tuple[type[Column], Any]]
    index: np.ndarray
    spellings: Mapping[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, cells: Cells, columns: Mapping[str, tuple[type[Column], Any]]) -> "Parsed":
        worded = (
            name
            for name, (kind, _) in columns.items()
            if kind is Category
            or (kind is Flag and is_text(cells[name]) and plain_numbers(cells, name) is None)
        )
        spellings = {name: cells.distinct(name)[0][:_MOST_SPELLINGS] for name in worded}
        return cls(columns, np.arange(len(cells)), spellings)

    def __getitem__(self, index: np.ndarray | slice) -> "Parsed":
        return replace(self, index=self.index[index])

    def values(self, name: str) -> Any:
        return self.columns[name][1][self.index]


@dataclass(kw_only=True, eq=False)
class ColumnData(OwnData):
    """A data set whose `read` gives `Parsed` columns, which are then fitted and encoded."""

    def fit_inputs(self, train: Rows) -> Callable[[Rows], Rows]:
        self._spellings = dict(train.x.spellings)
        kinds = {name: kind for name, (kind, _) in train.x.columns.items()}
        threaded = set(kinds.values()) <= {Number, Flag, Date, Clock, Category}  # Others may mind.
        seen = train.x
        if self.unlabelled:
            seen = replace(seen, index=np.r_[seen.index, self.unlabelled.x.index])
        fitted = for_each(
            lambda name: self._fit_column(kinds[name], name, seen.values(name), len(train)),
            kinds,
            len(train) * threaded,
        )
        self._fitted = dict(zip(kinds, fitted, strict=True))
        whole = self._whole_preprocessor()
        if not (columns := whole.columns):
            raise InputError(
                "No column is left to learn from: each is a target, an identifier or constant. "
                "Name text in data.text, and molecules in data.smiles."
            )
        names = tuple(name for column in columns for name in column.inputs())
        owners = tuple(column.name for column in columns for _ in column.inputs())
        counts = any(column.is_sparse for column in columns)
        inputs = Inputs(names, "counts" if counts else "numbers", columns=owners)
        dense = sum(len(column.inputs()) for column in columns if not column.is_sparse)
        if (rows := len(train)) * dense > request.MOST_CELLS:
            widest = max(columns, key=lambda column: len(column.inputs()) * (not column.is_sparse))
            raise InputError(
                f"{rows:,} rows of {dense:,} inputs are over {request.MOST_CELLS:,} values, "
                f'the limit. Each level of a category is an input, and "{widest.name}" alone has '
                f"{len(widest.inputs())}. Keep fewer rows, or add such columns to data.ignore."
            )
        if len(self._fitted) == 1 and isinstance(columns[0], Words):
            inputs = Inputs(tuple(columns[0].words), "words", columns=owners)

        def encoded(rows: Rows) -> Rows:
            x = whole.encode_columns(len(rows), lambda column: rows.x.values(column.name))
            molecules = (rows.x.values(c.name) for c in columns if isinstance(c, Molecule))
            prints = next((values.fingerprints for values in molecules), None)
            return replace(rows, x=x, inputs=inputs, fingerprints=prints)

        return encoded

    def fit_preprocessor(self, train: Rows) -> Preprocessor:
        whole = self._whole_preprocessor()
        return whole if self.kept is None else whole.keeping(self.kept)

    def find_warnings(self, train: Rows) -> list[str]:
        used = [name for name, column in self._fitted.items() if column]
        dates = [name for name in used if isinstance(self._fitted[name], Date)]
        values = dict(zip(used, for_each(train.x.values, used, len(train)), strict=True))
        return audit(self.train, self.val, self.test, values, dates)

    def column_notes(self) -> dict[str, list[str]]:
        notes = defaultdict(list)
        for name, column in self._fitted.items():
            notes[f"Read as {column.kind}" if column else "Left out as constant"].append(name)
        return notes

    def _fit_column(
        self, kind: type[Column], name: str, values: Any, labelled: int
    ) -> Column | None:
        if self.rules_revision < 2 and issubclass(kind, Number):
            return kind.fit(name, values, mark_far=False)
        column = kind.fit(name, values)
        if isinstance(column, Molecule) and self.rules_revision > 2:
            column.meet(values, labelled)
        if isinstance(column, Date) and self.rules_revision > 2:
            column.find_cycles(values)
        return column

    def _whole_preprocessor(self) -> Preprocessor:
        columns = [column for column in self._fitted.values() if column]
        return Preprocessor(columns=columns, spellings=self._spellings)
