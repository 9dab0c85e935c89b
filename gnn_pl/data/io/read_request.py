"""What is asked of a table's file, and where that puts its header."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from gnn_pl.core.errors import InputError
from gnn_pl.data.io.cells import Header
from gnn_pl.data.io.header import MOST_ABOVE, SAMPLE_ROWS, Row, Shape, found, preamble
from gnn_pl.data.io.options import ReadOptions
from gnn_pl.formats.rules import CURRENT_RULES, Rules

MAX_COLUMNS = 100_000
MAX_CELLS = 500_000_000  # For a table that is held whole. It then takes about 15 GB.
_BLOCK_CELLS, _BLOCK_ROWS = 2_000_000, 65_536
_NARROW = 10_000  # Cells in the first rows. Wider rows are data, and no preamble.
Numbered = tuple[int, Row]  # A row, with the line on which it starts.
log = logging.getLogger(__name__)


@dataclass
class Sample:
    """A table's first rows, from which its header is found.

    Args:
        rows: Those from the header on, with at most a few above it.
        skipped: How many rows of a long preamble came before them.
    """

    rows: Sequence[Numbered]
    skipped: int = 0


@dataclass
class ReadRequest:
    """
    Args:
        names: Columns that should be there.
        choose: The columns that are needed. Others may be left unread.
        unnamed: For a model whose training file had no header: the columns' names, by their number.
        rules: The rules by which to read.
        molecule: The name for the structures of a chemist's file, which gives them none.
    """

    path: Path
    names: Sequence[str] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    choose: Callable[[Header], Iterable[str]] | None = None
    unnamed: Mapping[int, Sequence[str]] = field(default_factory=dict)
    rules: Rules = CURRENT_RULES
    quiet: bool = False
    molecule: str = "smiles"

    def sample(self, rows: Iterable[Numbered], in_comment: Callable[[], bool] = bool) -> Sample:
        """The first of a table's `rows`, past any long preamble.

        Args:
            in_comment: Whether the row that was read last is behind a `#`.
        """
        rows, first = iter(rows), list[Numbered]()
        for row in islice(rows, MOST_ABOVE):
            first.append(row)
            if not in_comment():
                break
        marked = max(len(first) - 1, 0)
        first += islice(rows, SAMPLE_ROWS - 1 + marked)  # Comments must not outnumber the rows.
        if not (self.rules.skips_long_preambles and first):
            return Sample(first)
        named = self.options.header is not False and self.names
        if sum(len(row) for _, row in first) < _NARROW and (named or self.options.header):
            first += islice(rows, MOST_ABOVE + SAMPLE_ROWS - len(first))
        if isinstance(line := self.options.header, bool | None):
            skipped = preamble([row for _, row in first], self.names if named else (), marked)
        else:
            skipped = min(sum(number < line for number, _ in first), len(first) - 1)
        return Sample(first[skipped:][: SAMPLE_ROWS + 2 * max(marked - skipped, 0)], skipped)

    def locate(self, first_rows: Sample) -> tuple[Header, int]:
        """The header, and how many of the table's rows lie above its first row of data."""
        sample, above = first_rows.rows, first_rows.skipped
        shape, asked = Shape([row for _, row in sample]), self.options.header
        if asked is None:
            place = shape.header(self.names)
            looks_like_data = place is None and self._names_all(shape.rows[shape.top])
            if looks_like_data or not self.rules.finds_header_by_shape:
                place = _row_with_most_names(shape.rows, self.names, found)
        elif isinstance(asked, bool):
            place = (shape.header(self.names) or shape.top) if asked else None
        elif (place := next((i for i, (n, _) in enumerate(sample) if n == asked), None)) is None:
            raise InputError(f"data.header={asked} is not among the first rows of {self.path}.")
        if skipped := above + (shape.top if place is None else place):
            self.say("%d rows above the table in %s are skipped.", skipped, self.path.name)
        if place is None or (self.unnamed and not found(shape.rows[place], self.names)):
            return self.header(self._given_names(shape)), above + shape.top
        names = trimmed(shape.rows[place])
        if shape.lacks_first_name(place):
            self.say("The first column of %s has no name, as R writes it.", self.path.name)
            names = ["", *names]
        first = place + 1
        if self.rules.skips_non_data_rows:
            first = shape.first_row(place, lone_units=self.rules.skips_long_preambles)
        if first > place + 1:
            message = "Under the header of %s, rows that are unlike the rest are skipped: %d."
            self.say(message, self.path.name, first - place - 1)
        return self.header(names), above + first

    def header(self, cells: Sequence[Any]) -> Header:
        names = [str(c).lstrip("\ufeff").strip() or f"Unnamed: {i}" for i, c in enumerate(cells)]
        if len(names) > MAX_COLUMNS:
            raise InputError(
                f"{self.path} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}."
            )
        for name, count in Counter(names).most_common(1):
            if count > 1:
                lying = found(names[:1], self.names) and count > 2
                cure = "If each column is a sample, set data.transpose=true." if lying else ""
                cure = cure or "Rename them, or set data.header=false if that row is data."
                raise InputError(f'{self.path} has {count} columns named "{name[:40]}". {cure}')
        return Header(names, self.path.name)

    def require_room(self, cells: int) -> None:
        if cells > MAX_CELLS:
            raise InputError(
                f"{self.path.name} has over {MAX_CELLS:,} cells, which is the limit for a table "
                "that is held whole. Keep fewer rows or columns."
            )

    def say(self, *message: Any) -> None:
        if not self.quiet:
            log.info(*message)

    def _names_all(self, row: Row) -> bool:
        """Years make a header that looks like data. Several names that we know prove it one."""
        return len(self.names) > 2 and found(row, self.names) > 2

    def _given_names(self, shape: Shape) -> Sequence[str]:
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


def block_rows(columns: int) -> int:
    return min(_BLOCK_CELLS // max(columns, 1), _BLOCK_ROWS)


def trimmed(row: Row) -> Row:
    """Without the empty cells at its end."""
    return row[: max(i for i, cell in enumerate(row) if cell.strip()) + 1]


def _row_with_most_names(rows: Any, names: Any, found: Callable[..., int]) -> int:
    filled = [sum(map(bool, map(str.strip, row))) for row in rows]
    return max(range(len(rows)), key=lambda i: (found(rows[i], names), filled[i] > max(filled) / 2))
