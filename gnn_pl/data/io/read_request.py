"""`ReadRequest`: which file to read and how, and locating its header accordingly."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from gnn_pl.core.errors import InputError
from gnn_pl.data.io.cells import Header
from gnn_pl.data.io.header import MOST_ABOVE, SAMPLE_ROWS, Row, Shape, count_names, preamble
from gnn_pl.data.io.options import ReadOptions
from gnn_pl.formats.rules import CURRENT_RULES, Rules

MAX_COLUMNS = 100_000
MAX_CELLS = 500_000_000  # For a table that is held in memory, where it takes about 15 GB.
_BLOCK_CELLS, _BLOCK_ROWS = 2_000_000, 65_536
_MAX_PREAMBLE_CELLS = 10_000  # First rows with more cells than this are data, not a preamble.
Numbered = tuple[int, Row]  # A row, with the line on which it starts.
log = logging.getLogger(__name__)


@dataclass
class Sample:
    """The first `rows` of a table, which include its header, after `skipped` rows of preamble."""

    rows: Sequence[Numbered]
    skipped: int = 0


@dataclass
class ReadRequest:
    """Everything that the readers need to know to read one table.

    Args:
        names: Columns that the file should have. They help to find the header.
        choose: Selects the needed columns from the header. Others may be left unread.
        unnamed: If the training file had no header, the names to use for each number of columns.
        quiet: Whether to log nothing, as when the file is read a second time.
        molecule: The name to give the column of structures in an SD or SMILES file.
        max_block_rows: A lower limit than the default on the rows that are read at a time.
    """

    path: Path
    names: Sequence[str] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    choose: Callable[[Header], Iterable[str]] | None = None
    unnamed: Mapping[int, Sequence[str]] = field(default_factory=dict)
    rules: Rules = CURRENT_RULES
    quiet: bool = False
    molecule: str = "smiles"
    max_block_rows: int | None = None

    def sample(self, rows: Iterable[Numbered], in_comment: Callable[[], bool] = bool) -> Sample:
        """Collect the first of a table's `rows`, after any long preamble.

        `in_comment` tells whether the row that was read last starts with `#`.
        """
        rows, first = iter(rows), list[Numbered]()
        for row in islice(rows, MOST_ABOVE):
            first.append(row)
            if not in_comment():
                break
        comments = max(len(first) - 1, 0)
        first += islice(rows, SAMPLE_ROWS - 1 + comments)  # Comments must not outnumber the rows.
        if not (self.rules.skips_long_preambles and first):
            return Sample(first)
        named = self.options.header is not False and self.names
        may_be_preamble = sum(len(row) for _, row in first) < _MAX_PREAMBLE_CELLS
        if may_be_preamble and (named or self.options.header):
            first += islice(rows, MOST_ABOVE + SAMPLE_ROWS - len(first))
        if isinstance(line := self.options.header, bool | None):
            skipped = preamble([row for _, row in first], self.names if named else (), comments)
        else:
            skipped = min(sum(number < line for number, _ in first), len(first) - 1)
        return Sample(first[skipped:][: SAMPLE_ROWS + 2 * max(comments - skipped, 0)], skipped)

    def locate(self, first_rows: Sample) -> tuple[Header, int]:
        """Return the header, and the number of rows above the first row of data."""
        sample, above = first_rows.rows, first_rows.skipped
        shape, asked = Shape([row for _, row in sample]), self.options.header
        if asked is None:
            index = shape.header(self.names)
            # A row with several expected names is a header, even if it looks like data.
            has_names = index is None and count_names(shape.rows[shape.top], self.names) > 2
            if has_names or not self.rules.finds_header_by_shape:
                index = _row_with_most_names(shape.rows, self.names)
        elif isinstance(asked, bool):
            index = (shape.header(self.names) or shape.top) if asked else None
        elif (index := next((i for i, (n, _) in enumerate(sample) if n == asked), None)) is None:
            raise InputError(f"data.header={asked} is not among the first rows of {self.path}.")
        if skipped := above + (shape.top if index is None else index):
            self.say("%d rows above the table in %s are skipped.", skipped, self.path.name)
        if index is None or (self.unnamed and not count_names(shape.rows[index], self.names)):
            return self.header(self._default_names(shape)), above + shape.top
        names = trimmed(shape.rows[index])
        if shape.lacks_first_name(index):
            self.say("The first column of %s has no name, as R writes it.", self.path.name)
            names = ["", *names]
        first = index + 1
        if self.rules.skips_non_data_rows:
            first = shape.first_row(index, single_unit=self.rules.skips_long_preambles)
        if first > index + 1:
            message = "Under the header of %s, rows that are unlike the rest are skipped: %d."
            self.say(message, self.path.name, first - index - 1)
        return self.header(names), above + first

    def header(self, cells: Sequence[Any]) -> Header:
        """Build a header from a row's cells. Raise if they are too many, or a name is repeated."""
        names = [str(c).lstrip("\ufeff").strip() or f"Unnamed: {i}" for i, c in enumerate(cells)]
        if len(names) > MAX_COLUMNS:
            raise InputError(
                f"{self.path} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}."
            )
        for name, count in Counter(names).most_common(1):
            if count > 1:
                is_transposed = count_names(names[:1], self.names) and count > 2
                advice = "Rename them, or set data.header=false if that row is data."
                if is_transposed:
                    advice = "If each column is a sample, set data.transpose=true."
                raise InputError(f'{self.path} has {count} columns named "{name[:40]}". {advice}')
        return Header(names, self.path.name)

    def block_rows(self, columns: int) -> int:
        """Return how many rows of this many columns to read at a time."""
        return min(_BLOCK_CELLS // max(columns, 1), self.max_block_rows or _BLOCK_ROWS)

    def require_room(self, cells: int) -> None:
        """Raise if this number of cells is too large to hold in memory."""
        if cells > MAX_CELLS:
            raise InputError(
                f"{self.path.name} has over {MAX_CELLS:,} cells, which is the limit for a table "
                "that is held in memory. Keep fewer rows or columns."
            )

    def say(self, *message: Any) -> None:
        """Log a message, unless `quiet` is set."""
        if not self.quiet:
            log.info(*message)

    def _default_names(self, shape: Shape) -> Sequence[str]:
        width = max(len(trimmed(row)) for row in shape.rows[shape.top :] if len(row) == shape.width)
        if self.unnamed:
            if not (names := self.unnamed.get(shape.width) or self.unnamed.get(width)):
                counts = " or ".join(map(str, self.unnamed))
                raise InputError(
                    f"{self.path} has {width} columns and no header, and the model takes {counts}."
                )
            return names
        if self.options.header is None:
            raise InputError(
                f"{self.path} seems to have no header: its first row looks like the others. Set "
                f"data.header=false to name the columns c1 to c{width}, or else data.header=true, "
                "or the number of its line."
            )
        return [f"c{i + 1}" for i in range(shape.width if shape.width > width + 1 else width)]


def trimmed(row: Row) -> Row:
    """Drop the empty cells at the end of a row."""
    return row[: max(i for i, cell in enumerate(row) if cell.strip()) + 1]


def _row_with_most_names(rows: Sequence[Row], names: Sequence[str]) -> int:
    filled = [sum(map(bool, map(str.strip, row))) for row in rows]
    scores = [(count_names(row, names), filled[i] > max(filled) / 2) for i, row in enumerate(rows)]
    return scores.index(max(scores))
