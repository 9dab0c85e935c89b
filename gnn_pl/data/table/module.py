"""A user's own table as a data set."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from gnn_pl.data.features import Features, PlainFeatures
from gnn_pl.data.own import OwnData
from gnn_pl.data.rows import Rows
from gnn_pl.data.table.cells import Cells
from gnn_pl.data.table.columns import Category, Column, Molecule, Number, Words
from gnn_pl.data.table.encoder import Encoder
from gnn_pl.data.table.files import read_table
from gnn_pl.data.table.kinds import could_be_groups, is_identifier, kind_of
from gnn_pl.data.table.spelling import Spelling, listed
from gnn_pl.data.table.targets import describe_task, read_targets, spellings
from gnn_pl.errors import InputError, require, require_choice, some
from gnn_pl.schema import TASK_KINDS, Inputs, Task, TaskKind

Names = Sequence[str] | str | None
_FORCED: dict[str, type[Column]] = {
    "text": Words,
    "smiles": Molecule,
    "categorical": Category,
    "numeric": Number,
}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parsed:
    """Each column's kind and values. It stands in for `x` until the training rows are known."""

    columns: Mapping[str, tuple[type[Column], Any]]
    index: np.ndarray

    def __getitem__(self, index: np.ndarray | slice) -> "Parsed":
        return replace(self, index=self.index[index])

    def values(self, name: str) -> Any:
        return self.columns[name][1][self.index]


@dataclass(kw_only=True, eq=False)
class ColumnData(OwnData):
    """A data set whose `read` gives `Parsed` columns, which are then fitted and encoded."""

    def fit_inputs(self, train: Rows) -> Callable[[Rows], Rows]:
        kinds = {name: kind for name, (kind, _) in train.x.columns.items()}
        fitted = {name: kind.fit(name, train.x.values(name)) for name, kind in kinds.items()}
        self.reading: dict[str, list[str]] = defaultdict(list)
        for name, column in fitted.items():
            if column is None and kinds[name] is Words:
                raise InputError(
                    f'The vocabulary is empty: "{name}" holds only stop words or gaps.'
                )
            self.reading[f"Read as {column.kind}" if column else "Left out as constant"].append(
                name
            )
        self._encoder = encoder = Encoder([column for column in fitted.values() if column])
        if not encoder.columns:
            raise InputError(
                "No column is left to learn from: each is a target, an identifier or constant. "
                "Name text in data.text, and molecules in data.smiles."
            )
        has_text = Words in kinds.values()
        inputs = Inputs(encoder.inputs(), "counts" if has_text else "numbers")
        if [*kinds.values()] == [Words]:
            inputs = Inputs(tuple(vars(encoder.columns[0])["words"]), "words")

        def encoded(rows: Rows) -> Rows:
            x = encoder.encode(len(rows), lambda column: rows.x.values(column.name))
            return replace(rows, x=x, inputs=inputs)

        return encoded

    def fit_features(self, train: Rows) -> Features:
        return PlainFeatures()

    def encoder(self) -> Encoder:
        return self._encoder if self.kept is None else self._encoder.keeping(self.kept)


@dataclass(kw_only=True, eq=False)
class TableData(Spelling, ColumnData):
    """A CSV, TSV, Parquet or xlsx file with a header. It also takes the settings of `Spelling`.

    Args:
        target: The column to predict, or several. Rows without a target are left out.
        task: `classes`, `labels` or `regression`. By default it follows from the target.
        text, smiles: Columns of free text, and of molecules.
        categorical, numeric: Columns to read that way, whatever they look like.
        ignore: Columns to leave out.
        group: A column, such as the patient, whose rows stay on one side of every split.
        cache_dir: Where molecules' features are kept.
    """

    path: Path | str | None = None
    test_path: Path | str | None = None
    target: Names = None
    task: TaskKind | None = None
    text: Names = None
    smiles: Names = None
    categorical: Names = None
    numeric: Names = None
    ignore: Names = None
    group: str | None = None
    cache_dir: Path | str | None = None

    def __post_init__(self) -> None:
        ColumnData.__post_init__(self)
        Spelling.__post_init__(self)
        require(isinstance(self.path, Path | str), "path", self.path, "a table's file")
        require(
            isinstance(self.test_path, Path | str | None), "test_path", self.test_path, "a file"
        )
        require(bool(listed(self.target)), "target", self.target, "the column to predict")
        require(len(listed(self.group)) < 2, "group", self.group, "one column")
        if self.task is not None:
            require_choice("task", self.task, TASK_KINDS)

    def read(self) -> tuple[Rows, Rows | None]:
        spelling = Spelling(**{field.name: getattr(self, field.name) for field in fields(Spelling)})
        paths = [path for path in (self.path, self.test_path) if path is not None]
        parts = [read_table(path, listed(self.target), spelling) for path in paths]
        roles = self._roles(parts[0])
        targets = [name for name, role in roles.items() if role == "target"]
        for cells in parts[1:]:
            for name in targets:
                cells.header.find(name, "data.target")
        task = describe_task(parts, targets, self.task)
        kinds = self._kinds(parts[0], roles)
        rows = [self._rows(cells, kinds, task) for cells in parts]
        self._usual = {name: how for name, how in parts[0].settled.items() if name}
        if self.group is not None:
            rows[0] = self._grouped(rows[0], parts)
        else:
            self._warn_of_groups(parts[0], rows[0].x)
        return rows[0], rows[1] if self.test_path is not None else None

    def fit_inputs(self, train: Rows) -> Callable[[Rows], Rows]:
        encoded = super().fit_inputs(train)
        self.reading["Left out as identifiers (or see data.text, data.categorical)"] = self._ids
        self.reading["Ignored"] = listed(self.ignore)
        self.reading = {how: names for how, names in self.reading.items() if names}
        for how, names in self.reading.items():
            log.info("%s: %s.", how, some(names))
        log.info("The task is %s. Set data.task to change that.", train.task.kind)
        self._encoder.identifiers = (*listed(self.group), *self._ids)
        self._encoder.missing, self._encoder.verbatim = listed(self.missing), listed(self.verbatim)
        self._encoder.usual = self._usual
        return encoded

    def _roles(self, cells: Cells) -> dict[str, str]:
        roles: dict[str, str] = {}
        for name in listed(self.verbatim):
            cells.header.find(name, "data.verbatim")
        for role in ("target", *_FORCED, "ignore", "group"):
            for asked in listed(getattr(self, role)):
                name = cells.header.find(asked, f"data.{role}")
                first = roles.setdefault(name, role)
                # A molecule that is in several rows makes a group, and is still an input.
                if first != role and (role != "group" or first == "target"):
                    raise InputError(f'"{name}" is in both data.{first} and data.{role}.')
        return roles

    def _kinds(self, cells: Cells, roles: dict[str, str]) -> dict[str, type[Column]]:
        kinds, self._ids = dict[str, type[Column]](), []
        for name in cells.columns:
            if name in roles:
                if roles[name] in _FORCED:
                    kinds[name] = _FORCED[roles[name]]
            elif is_identifier(cells, name, kind := kind_of(cells, name)):
                self._ids.append(name)
            else:
                kinds[name] = kind
        return kinds

    def _rows(self, cells: Cells, kinds: dict[str, type[Column]], task: Task) -> Rows:
        y, known = read_targets(cells, task)
        if not known.any():
            raise InputError(f"{cells.header.source} has no row with a target.")
        if not known.all():
            source = cells.header.source
            log.warning("%d rows of %s have no target, and are left out.", (~known).sum(), source)
            written = cells[task.columns[0]].filter(~known).unique().drop_null().to_pylist()
            if words := [word for word in written if isinstance(word, str) and word.strip()]:
                log.warning("They have %s. If that is a label, set data.verbatim.", some(words))
        columns = {name: (kind, self._parse(cells, name, kind)) for name, kind in kinds.items()}
        return Rows(Parsed(columns, np.arange(len(y))), y, Inputs(()), task).take(known)

    def _parse(self, cells: Cells, name: str, kind: type[Column]) -> Any:
        if kind is Category:
            spellings(name, [cells])  # Logs those that count as one.
        if kind is not Molecule:
            return kind.parse(cells, name)
        cache = Path(self.cache_dir).expanduser() if self.cache_dir else None
        values = Molecule.parse(cells, name, cache)
        if values.empty.all():
            raise cells.refusal(name, 0, "and RDKit reads none of it as SMILES. Check data.smiles.")
        if rejected := values.empty.sum():
            message = "RDKit rejected %d of %d molecules. They get mean features."
            log.warning(message, rejected, len(cells))
        return values

    def _grouped(self, rows: Rows, parts: list[Cells]) -> Rows:
        (name,) = listed(self.group)
        labels = parts[0].labels(name)[rows.x.index]
        for cells in parts[1:]:
            if cells.header.get(name) and (both := set(labels) & set(cells.labels(name)) - {""}):
                raise InputError(
                    f'{name} "{min(both)}" has rows in both data.path and data.test_path. Move '
                    "them to one side, or leave out data.group."
                )
        # A row with a gap is a group of its own.
        codes = np.unique(labels, return_inverse=True)[1]
        return replace(rows, groups=np.where(labels == "", -1 - np.arange(len(rows)), codes))

    def _warn_of_groups(self, cells: Cells, x: Parsed) -> None:
        coded = [n for n, (kind, v) in x.columns.items() if kind is Category and could_be_groups(v)]
        for name in (*self._ids, *coded):
            texts, places = cells.distinct(name)
            if len(texts) < np.count_nonzero(places >= 0):
                log.warning(
                    'Warning: "%s" looks like an identifier, and repeats. If such rows belong '
                    "together, the scores will be too high: set data.group to it.",
                    name,
                )
