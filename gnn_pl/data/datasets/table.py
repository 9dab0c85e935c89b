"""A user's own table as a data set."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gnn_pl.core.errors import InputError, require, require_choice, require_count, short_list
from gnn_pl.core.files import can_cache_in
from gnn_pl.core.tasks import TASKS, Task
from gnn_pl.core.threads import map_in_threads
from gnn_pl.data.column_data import ColumnData, ParsedColumns, parse_rows, with_any_value
from gnn_pl.data.datasets.table_roles import (
    group_numbers,
    read_times,
    repeated_identifier,
    scaffold_numbers,
    time_column,
)
from gnn_pl.data.datasets.table_texts import count_text_column, read_without_texts, table_files
from gnn_pl.data.disk_cache import stays_on_disk
from gnn_pl.data.io.cells import Cells, append_rows, is_text
from gnn_pl.data.io.files import read_table
from gnn_pl.data.io.labels import TableTargets
from gnn_pl.data.io.molecule_files import chemical_format
from gnn_pl.data.io.numbers import plain_numbers, read_weights
from gnn_pl.data.io.options import ReadOptions, as_list
from gnn_pl.data.io.read_request import ReadRequest
from gnn_pl.data.io.sampling import read_sample, with_progress
from gnn_pl.data.overflow import OverflowRows
from gnn_pl.data.preprocessing.columns import COLUMNS, Category, Column
from gnn_pl.data.preprocessing.kind_detection import (
    could_be_groups,
    group_labels,
    is_identifier,
    kind_of,
    named_like_identifier,
)
from gnn_pl.data.preprocessing.molecule_column import Molecule
from gnn_pl.data.preprocessing.numeric_columns import Date, Number
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.data.preprocessing.row_checks import DoubtCounter
from gnn_pl.data.preprocessing.task_detection import kind_of_columns
from gnn_pl.data.preprocessing.text_column import EnglishWords, Words
from gnn_pl.data.rows import Rows
from gnn_pl.data.splits import latest_mask, period_numbers

Names = Sequence[str] | str | None
_KIND_OF_SETTING: dict[str, type[Column]] = {
    "text": Words,
    "smiles": Molecule,
    "categorical": Category,
    "numeric": Number,
}
log = logging.getLogger(__name__)


@dataclass(kw_only=True, eq=False)
class TableData(ReadOptions, ColumnData):
    """Your own table, from a CSV, TSV, Parquet, Excel, ARFF, SD or SMILES file.

    Args:
        path: The training table.
        test_path: A table of test rows. Without it they are split off.
        unlabelled_path: A table of more rows, without targets. With any rows of `path` that have
            none, they help to fit the columns, and PSA searches on them too.
        target: The column to predict, or several. Only a search that reads no target, such as
            PSA, can do without.
        task: `classes`, `labels` or `regression`. By default it follows from the target.
        text, smiles: Columns of free text, and of molecules.
        categorical, numeric: Columns to read that way, whatever they look like.
        kinds: For your own kinds of `Column`, each `kind` with the columns to read that way.
        ignore: Columns to leave out.
        group: A column, such as the patient, whose rows stay on one side of every split. By
            default, one that is named like an identifier and repeats.
        weight: A column of sample weights, for training and for every score.
        split: `random`, `time` to validate and test on the latest rows (with `folds`, a rolling
            backtest), or `scaffold` to keep the molecules of each scaffold on one side.
        time: For a split by time, the column of dates or numbers. By default the only one of dates.
        max_rows: The most rows that are held in memory. Of a longer file they are a sample, and
            the other rows train from disk. By default a table of up to 25 million cells is held
            whole, and of a longer one 250,000 rows.
        on_disk: Keep the word counts of the `text` columns in a file, and read a batch at a time.
            By default this is done if the table's file has more than 256 MB.
        cache_dir: Where molecules' features are kept, and the rows that do not fit in memory.
        separator: `comma`, `semicolon`, `tab`, `pipe` or `space`. By default it is detected.
        decimal: `point` or `comma`, if the file is ambiguous.
        day_first: Whether 01/02/2024 is in February, if the file is ambiguous.
        encoding: The encoding of a text file.
        missing: More ways in which a missing value is written, such as `unknown` or -999.
        not_missing: Real target values, such as -999, that look like codes for a missing value.
        verbatim: Columns in which letter case matters, and `NA` is not a missing value.
        quotes: False if a quotation mark is only ever part of the text.
        sheet: The name of a workbook's sheet.
        header: False if there is none, which names the columns `c1`, `c2`, ... Or true, or the
            number of its line. By default it follows from the table's shape.
        transpose: Whether each column is a sample, and the first holds the names.
        data_dir, val_fraction, test_fraction, split_seed: As for `DataModule`.
        batch_size, folds, fold, class_weights: Likewise.

    >>> rows = [f"{20 + 7 * i % 50},{'ill' if i % 2 else 'well'}" for i in range(30)]
    >>> _ = Path("clinic.csv").write_text("\\n".join(["age,diagnosis", *rows]))
    >>> data = TableData(path="clinic.csv", target="diagnosis")
    >>> data.setup()
    >>> data.train.inputs.names, data.train.task.outputs
    (('age',), ('ill', 'well'))
    """

    path: Path | str | None = None
    test_path: Path | str | None = None
    unlabelled_path: Path | str | None = None
    target: Names = None
    task: str | None = None
    text: Names = None
    smiles: Names = None
    categorical: Names = None
    numeric: Names = None
    kinds: Mapping[str, Names] | None = None
    ignore: Names = None
    group: str | None = None
    weight: str | None = None
    split: str = "random"
    time: str | None = None
    max_rows: int | None = None
    on_disk: bool | None = None
    cache_dir: Path | str | None = None

    def __post_init__(self) -> None:
        ColumnData.__post_init__(self)
        ReadOptions.__post_init__(self)
        require(isinstance(self.path, Path | str), "path", self.path, "a table's file")
        for name in ("test_path", "unlabelled_path"):
            require(
                isinstance(vars(self)[name], Path | str | None), name, vars(self)[name], "a file"
            )
        for name in ("group", "weight", "time"):
            require(len(as_list(vars(self)[name])) < 2, name, vars(self)[name], "one column")
        require_choice("split", self.split, ("random", "time", "scaffold"))
        require(self.time is None or self.split == "time", "split", self.split, "time, with time")
        rule = f"null, with split={self.split}"
        require(not self.group or self.split == "random", "group", self.group, rule)
        if self.max_rows is not None:
            require_count("max_rows", self.max_rows, least=100)
        if self.task is not None:
            TASKS.require(self.task)
        rule = "kinds with their columns, such as {dates: [visit]}"
        require(isinstance(self.kinds, Mapping | None), "kinds", self.kinds, rule)

    def read(self) -> tuple[Rows, Rows | None]:
        request, total, self._ignores_test_file = self._request(self.path), None, False
        self._texts_on_disk = self._keeps_texts_on_disk()
        # Texts and molecules are sparse or slow to encode, so such a table is never sampled.
        whole = self.text or self._smiles() or self.kinds or self.unlabelled_path
        if self.rules.samples_long_tables and self.target and not whole:
            first, drawn, total = read_sample(request, self.max_rows)
        else:
            rule = "null without a target, or with text, molecules, unlabelled_path or own kinds"
            require(self.max_rows is None, "data.max_rows", self.max_rows, rule)
            texts = [name for name in as_list(self.text) if name not in as_list(self.group)]
            first = (
                read_without_texts(request, texts) if self._texts_on_disk else read_table(request)
            )
        parts = [first, *([read_table(self._request(self.test_path))] if self.test_path else [])]
        roles = self._roles(parts[0])
        targets = [name for name, role in roles.items() if role == "target"]
        for cells in parts[1:]:
            for name in targets:
                cells.find(name, "data.target")
        kinds = self._kinds(parts[0], roles)
        task = Task("regression", ())
        if targets:
            numeric = [name for name, kind in kinds.items() if kind is Number]
            kind = TASKS[self.task or kind_of_columns(parts[0], targets, numeric)]
            task = kind.for_table(TableTargets(parts), tuple(targets))
            if not task.outputs:
                raise InputError(f"{first.header.source} has no row with a target.")
            if total and not task.has_classes:  # Every rare value would flood the test rows.
                first = parts[0] = first.where(drawn)
        if self.unlabelled_path:
            more = read_table(replace(self._request(self.unlabelled_path), names=list(kinds)))
            first = parts[0] = append_rows(first, more, list(kinds))
        self._keeps_unlabelled = not total and self.rules.keeps_unlabelled_rows
        rows = [self._rows(first, kinds, task, trains=True)]
        parts[1:] = [replace(cells, units=first.file.units) for cells in parts[1:]]
        rows += [self._rows(cells, kinds, task, trains=False) for cells in parts[1:]]
        self._sample, self._total = first if total else None, total
        if self.split == "time":
            ignored = {n: kind_of(first, n) for n, role in roles.items() if role == "ignore"}
            name = time_column(first, self.time and as_list(self.time)[0], kinds | ignored)
            log.info('The rows that are latest in "%s" are held out.', name)
            self._time = name, kind_of(first, name)
            needed = np.isin(np.arange(len(first)), rows[0].x.index)
            self._lines, self._times = first.lines, read_times(first, *self._time, needed)
        self._names = tuple(first.columns)
        named = (parts[-1].header.get(name) for name in (*as_list(self.group), *self._ids))
        self._identifiers = parts[-1].lines, {name: parts[-1][name] for name in named if name}
        self._test = (parts[1], rows[1].x) if parts[1:] else None
        self._group, self._column_warnings = next(iter(as_list(self.group)), None), []
        if self.split == "scaffold":
            rows[0] = replace(rows[0], groups=scaffold_numbers(rows[0].x))
        elif self._group is not None:
            rows[0] = replace(rows[0], groups=group_numbers(self._group, parts, rows[0].x.index))
        else:
            if self.split == "random" and self.rules.keeps_copies_together:
                self._group = repeated_identifier(first, self._ids)
            if self._group is not None:
                log.info('Rows with the same "%s" stay on one side of every split.', self._group)
                groups = group_numbers(self._group, [first], rows[0].x.index)
                rows[0] = replace(rows[0], groups=groups)
            self._column_warnings = list(self._repeated_identifiers(first, rows[0].x))
        self._sampled = rows if total else []
        return rows[0], rows[1] if self.test_path is not None else None

    def find_warnings(self, train: Rows) -> list[str]:
        found = [*super().find_warnings(train), *self._column_warnings]
        if self.split == "time":
            log.info(self.split_summary())
        if self._test:  # A test file is checked like new rows, as its format may differ.
            (cells, parsed), counter, self._test = self._test, DoubtCounter(), None
            doubts = (
                (column.name, doubt)
                for column in self.preprocessor.columns
                for doubt in column.doubts(parsed.values(column.name))
            )
            counter.add(
                doubts, len(parsed.index), lambda n, row: cells[n][parsed.index[row]].as_py()
            )
            found += counter.messages(cells.header.source)
        return found

    def fit_inputs(self, train: Rows) -> Callable[[Rows], Rows]:
        encoded = super().fit_inputs(train)
        for how, names in self.column_notes().items():
            log.info("%s: %s.", how, short_list(names))
        if train.task.outputs:
            log.info("%s Set data.task to change that.", train.task.summary())
        if self._sample:
            folder = Path(self.cache_dir).expanduser() if self.cache_dir else None
            folder = folder if folder and can_cache_in(folder) else None
            columns = filter(None, self._fitted.values())
            most_entries = sum(1 if isinstance(c, Category) else len(c.inputs()) for c in columns)
            rest = map(encoded, self._overflow_rows(self._sample, train))
            self.overflow = OverflowRows(encoded(train), rest, folder, most_entries)
            log.info(
                "The file is long, so %s more training rows wait on disk.",
                f"{len(self.overflow):,}",
            )
            self._sample, self._sampled = None, []
        return encoded

    def for_member(self, number: int) -> Self:
        # The overflow excludes the groups and duplicates of only the current validation rows.
        is_grouped = self._group or self.train.copies is not None
        return super().for_member(0 if self.overflow and is_grouped else number)

    def _group_copies(self, rows: Rows, test: Rows | None) -> tuple[Rows, Rows | None]:
        # By time, an equal row at a later date is a new case, as it will be once the model is used.
        if self.split == "time":
            return rows, test
        rows, kept_test = super()._group_copies(rows, test)
        if kept_test is not test:
            self._test, self._identifiers, self._ignores_test_file = None, (np.zeros(0), {}), True
        return rows, kept_test

    def _held_out_mask(self, rows: Rows, setting: str) -> np.ndarray:
        if self.split != "time":
            return super()._held_out_mask(rows, setting)
        return latest_mask(self._times_of(rows), getattr(self, setting), setting)

    def _split_for_fold(self, rows: Rows, folds: int, fold: int) -> tuple[Rows, Rows]:
        if self.split != "time":
            return super()._split_for_fold(rows, folds, fold)
        periods = period_numbers(self._times_of(rows), folds + 1)
        return rows.take(periods <= fold), rows.take(periods == fold + 1)

    def split_summary(self) -> str:
        if self.split != "time":
            by = self._group or ("scaffold" if self.split == "scaffold" else None)
            return super().split_summary() + f" Rows with the same {by} stay together." * bool(by)

        def span(rows: Rows) -> str:
            ends = np.quantile(self._times_of(rows), [0, 1])
            if self._time[1] is Date:
                return " to ".join(np.floor(ends).astype("datetime64[D]").astype(str))
            return f"{ends[0]:g} to {ends[1]:g}"

        test = "a file of its own" if self.test_path else span(self.test)
        earlier = f"training {span(self.train)}, validation {span(self.val)}"
        return f'By "{self._time[0]}": {earlier}, test {test}.'

    def row_names(self, rows: Rows) -> dict[str, Any]:
        lines, columns = self._identifiers
        if not columns:
            return super().row_names(rows)
        places = np.searchsorted(np.asarray(lines), np.asarray(rows.lines))
        return super().row_names(rows) | {
            name: column.take(places) for name, column in columns.items()
        }

    def test_labels(self, column: str) -> np.ndarray:
        path = self.path if self._ignores_test_file else self.test_path or self.path
        request = replace(self._request(path), quiet=True, choose=lambda header: header.names)
        wanted, labels = np.asarray(self.test.lines), dict[int, str]()
        for block in with_progress("Reading", request, None):
            block = block.where(np.isin(block.lines, wanted))
            found = group_labels(block, block.header.find(column, "by"))
            labels |= zip(block.lines.tolist(), found, strict=True)
        return np.array([labels[line] for line in wanted.tolist()], object)

    def _times_of(self, rows: Rows) -> np.ndarray:
        return np.asarray(self._times[np.searchsorted(self._lines, np.asarray(rows.lines))])

    def _request(self, path: Any) -> ReadRequest:
        options = ReadOptions(
            **{field.name: getattr(self, field.name) for field in fields(ReadOptions)}
        )
        request = ReadRequest(Path(path), as_list(self.target), options, rules=self.rules)
        return replace(request, molecule=next(iter(self._smiles()), request.molecule))

    def _keeps_texts_on_disk(self) -> bool:
        possible = bool(self.text and not self.unlabelled_path and self.rules.reads_any_script)
        rule = "null without data.text, or with unlabelled_path"
        require(possible or not self.on_disk, "data.on_disk", self.on_disk, rule)
        files = table_files(self.path or "") if possible else []
        return stays_on_disk(self.on_disk, sum(file.stat().st_size for file in files))

    def _smiles(self) -> list[str]:
        return as_list(self.smiles) or ["smiles"] * bool(chemical_format(Path(self.path or "")))

    def _overflow_rows(self, sample: Cells, train: Rows) -> Iterator[Rows]:
        """Yield the rows outside the sample, except held-out groups, times and duplicates."""
        kinds = {name: kind for name, (kind, _) in train.x.columns.items()}
        groups, held_out = as_list(self._group), set[str]()
        guarded = self.rules.keeps_copies_together and self.split != "time"
        sampled = [(self.identity(rows), np.ones(len(rows), bool)) for rows in self._sampled]
        sampled[0][1][np.isin(self._sampled[0].x.index, train.x.index)] = False
        if not guarded:
            kinds, sampled = {name: kind for name, kind in kinds.items() if self._fitted[name]}, []
        for name in groups:
            held_out = {*sample.labels(name)} - {*sample.labels(name)[train.x.index], ""}
        request = replace(self._request(self.path), quiet=True, choose=lambda header: header.names)
        for block in with_progress("Encoding", request, self._total):
            block = replace(block, training_formats=self._formats, units=self._units)
            y, kept = train.task.read(TableTargets([block]))
            kept &= ~np.isin(block.lines, sample.lines)
            for name in groups:
                kept &= [label not in held_out for label in block.labels(name)]
            if self.split == "time":
                kept &= read_times(block, *self._time, kept) <= self._times_of(train).max()
            rows = parse_rows(block, kinds, y, train.task)
            these = self.identity(rows)
            for identity, is_held_out in sampled:
                kept &= ~identity.copies_among(these, is_held_out)
            yield self._weighted(rows, block, kept)

    def _weighted(self, rows: Rows, cells: Cells, kept: np.ndarray) -> Rows:
        """Return the `kept` rows with their sample weights, without those of weight 0."""
        if (weights := read_weights(cells, next(iter(as_list(self.weight)), None), kept)) is None:
            return rows.take(kept)
        return replace(rows, weights=weights).take(kept & (weights > 0))

    def fit_preprocessor(self, train: Rows) -> Preprocessor:
        return replace(
            super().fit_preprocessor(train),
            identifiers=(*as_list(self.group), *self._ids),
            group=self._group,
            missing=as_list(self.missing),
            verbatim=as_list(self.verbatim),
            weight=next(iter(as_list(self.weight)), None),
            unnamed=self._names if self.header is False else (),
        )

    def column_notes(self) -> dict[str, list[str]]:
        left_out = {
            "Left out as identifiers (or see data.text, data.smiles, data.categorical)": self._ids,
            "Ignored": as_list(self.ignore),
            "Read as the rows' weights": as_list(self.weight),
        }
        return super().column_notes() | {how: names for how, names in left_out.items() if names}

    def _roles(self, cells: Cells) -> dict[str, str]:
        roles: dict[str, str] = {}
        for name in as_list(self.verbatim):
            cells.header.find(name, "data.verbatim")
        named = {
            role: getattr(self, role) for role in ("target", *_KIND_OF_SETTING, "ignore", "weight")
        }
        named["smiles"] = self._smiles() if self.rules.detects_molecule_files else self.smiles
        named |= {f"kinds.{kind}": names for kind, names in (self.kinds or {}).items()}
        for role, names in (named | {"group": self.group}).items():
            for asked in as_list(names):
                name = cells.find(asked, f"data.{role}")
                first = roles.setdefault(name, role)
                # A molecule that is in several rows makes a group, and is still an input.
                if first != role and (role != "group" or first == "target"):
                    raise InputError(f'"{name}" is in both data.{first} and data.{role}.')
        return roles

    def _kinds(self, cells: Cells, roles: dict[str, str]) -> dict[str, type[Column]]:
        kinds, self._ids = dict[str, type[Column]](), []
        forced = _KIND_OF_SETTING | {f"kinds.{kind}": COLUMNS[kind] for kind in self.kinds or ()}
        if not self.rules.reads_any_script:
            forced["text"] = EnglishWords

        def parse_ahead(name: str) -> None:  # The cells cache the results.
            if plain_numbers(cells, name) is None and is_text(cells[name]):
                cells.distinct(name)

        map_in_threads(
            parse_ahead, [name for name in cells.columns if name not in roles], len(cells)
        )
        for name in cells.columns:
            if name in roles:
                if roles[name] in forced:
                    kinds[name] = forced[roles[name]]
            elif is_identifier(cells, name, kind := kind_of(cells, name)):
                self._ids.append(name)
            else:
                kinds[name] = kind
        return kinds

    def _rows(self, cells: Cells, kinds: dict[str, type[Column]], task: Task, trains: bool) -> Rows:
        y, known = np.zeros((len(cells), 0)), np.ones(len(cells), bool)
        if task.outputs:
            y, known = task.read(TableTargets([cells]))
        if not known.any():
            raise InputError(f"{cells.header.source} has no row with a target.")
        if not known.all():
            source = cells.header.source
            log.warning(
                "%d rows of %s have no target, and are left out%s.",
                (~known).sum(),
                source,
                " of training" * trains,
            )
            written = cells[task.target_columns[0]].filter(~known).unique().drop_null().to_pylist()
            if words := [word for word in written if isinstance(word, str) and word.strip()]:
                log.warning(
                    "They have %s. If that is a label, set data.verbatim.", short_list(words)
                )
        cache = Path(self.cache_dir).expanduser() if self.cache_dir else None

        def parse(kind: type[Column], name: str) -> Any:
            if kind is Words and not trains:  # A test file must keep the pairs that are rare in it.
                return kind.parse(cells, name)
            if kind is Words and self._texts_on_disk:
                return count_text_column(self._request(self.path), name, len(cells), cache)
            return kind.parse_for_training(cells, name, cache)

        rows = replace(parse_rows(cells, kinds, y, task, parse), lines=cells.lines)
        if trains and self._keeps_unlabelled:
            unlabelled = ~known
            if self.rules.drops_rows_without_values:
                unlabelled = with_any_value(cells, rows.x, unlabelled)
            self.unlabelled = rows.take(unlabelled) if unlabelled.any() else None
        if not self.rules.filters_and_weights_all_splits:
            return self._weighted(rows, cells, known) if trains else rows.take(known)
        if self.weight is not None and not cells.header.get(weight := as_list(self.weight)[0]):
            log.warning('%s has no "%s", so each row counts once.', cells.header.source, weight)
        molecules = [values.empty for kind, values in rows.x.columns.values() if kind is Molecule]
        if rejected := np.count_nonzero(known & np.any(molecules, axis=0)):
            message = "RDKit rejected the molecules of %d rows of %s, which are left out."
            log.warning(message, rejected, cells.header.source)
        return self._weighted(rows, cells, known & ~np.any(molecules, axis=0))

    def _repeated_identifiers(self, cells: Cells, x: ParsedColumns) -> Iterator[str]:
        coded = [n for n, (kind, v) in x.columns.items() if kind is Category and could_be_groups(v)]
        for name in (*self._ids, *coded):
            if (numbers := plain_numbers(cells, name)) is not None:
                repeats = len(np.unique(known := numbers[~np.isnan(numbers)])) < len(known)
            else:
                texts, places = cells.distinct(name)
                # Different people may now and then share a name or a long text.
                allowed = 1 if named_like_identifier(name) else 0.95
                repeats = len(texts) < allowed * int(np.sum(places >= 0))
            # Concatenated DataFrames repeat their index.
            if repeats and name != self._group and not name.startswith("Unnamed: "):
                yield (
                    f'"{name}" looks like an identifier, and repeats. If such rows belong '
                    "together, the scores will be too high: set data.group to it. If it is an "
                    "input, add it to data.numeric or data.categorical."
                )
