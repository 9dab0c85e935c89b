"""Finding a table's header and its separator from the shape of its first rows."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from gnn_pl.data.io.options import NA_VALUES, NUMERIC_NA_VALUES, normalize_name

Row = list[str]
SAMPLE_ROWS = 50
MOST_ABOVE = 1000  # Rows of titles and comments above a table.
_SHORT_PREAMBLE = 10  # Rows. `Shape` sees past so few by itself.
_CELLS_READ = 200  # At each end of a row. Folding a whole wide sample would take seconds.
# A number, a date or a time, in any spelling.
_VALUE = re.compile(r"[^\w\s]{0,2} ?[.,]?\d[\d\s.,:/'+\-ETZe]*[^\w\s]{0,2}")
_DECIMAL = re.compile(r"[-+]?\d*[.,]\d+")


@dataclass
class Shape:
    """What a table's first rows show. None of them is blank."""

    rows: Sequence[Row]

    @cached_property
    def width(self) -> int:
        """The usual number of cells in a row of data."""
        return Counter(map(len, self.rows[len(self.rows) // 2 :])).most_common(1)[0][0]

    @cached_property
    def top(self) -> int:
        """The first row that is not a title. A title is narrow."""
        filled = [sum(map(bool, map(str.strip, row))) for row in self.rows]
        return next(i for i, n in enumerate(filled) if n > min(max(filled), self.width) / 2)

    def header(self, names: Sequence[str]) -> int | None:
        """The header's place, or `None` if the table starts with a row of data.

        Only rows above the data can be the header. If there are several, as with a line of units,
        it is the one with the most of `names`, and then with the most different cells.

        >>> Shape([["Label", "", ""], ["id", "age", "label"], ["1", "30", "ill"]]).header(["ill"])
        1
        >>> Shape([["30", "ill"], ["41", "ill"], ["52", "well"]]).header(["ill"]) is None
        True
        """
        top = [cell.strip() for cell in self.rows[self.top]]
        if self._is_numbered(top, names) or self._names_texts(top, names):
            return self.top
        above = []
        for place in range(self.top, len(self.rows)):
            signs = self._signs_of_data(place)
            if signs and all(signs):
                break
            if place == self.top or (signs and not any(signs)):
                above.append(place)
        return max(
            above,
            key=lambda i: (found(self.rows[i], names), len(set(self.rows[i]) - {""})),
            default=None,
        )

    def first_row(self, header: int, lone_units: bool = True) -> int:
        """The first row of data, below any units, questions or ruled lines under the header.

        Args:
            lone_units: Whether a row that has nothing but one column's unit counts as units.
        """
        place, numeric = header + 1, [i for i, (is_so, _) in self._patterns.items() if is_so]
        while place < min(header + 4, len(self.rows) // 2):
            if lone_units and self._holds_units(place, numeric) and not self._recurs(place, header):
                place += 1
                continue
            if any(signs := self._signs_of_data(place)) or len(signs) < 2:
                break
            if numeric and all(self.rows[place][i].strip().lower() in NA_VALUES for i in numeric):
                break  # A real row may have rare labels and no numbers.
            if self._recurs(place, header):
                break
            place += 1
        return place

    def _holds_units(self, place: int, numeric: list[int]) -> bool:
        """Whether all that the row holds is words, in columns of numbers."""
        cells = {i: cell.strip() for i, cell in enumerate(self.rows[place])}
        filled = {
            i: c for i, c in cells.items() if c.lower() not in (*NA_VALUES, *NUMERIC_NA_VALUES)
        }
        are_words = all(i in numeric and not _VALUE.match(c) for i, c in filled.items())
        return self.width > 1 and bool(filled) and are_words

    def _recurs(self, place: int, header: int) -> bool:
        """Whether the same row comes again, other than as far below a copy of the header."""
        again = (i for i in range(header + 4, len(self.rows)) if self.rows[i] == self.rows[place])
        return any(self.rows[i - (place - header)] != self.rows[header] for i in again)

    def _is_numbered(self, top: Row, names: Sequence[str]) -> bool:
        """Years, wavelengths and pandas' own names rise in even steps."""
        places = [i for i, cell in enumerate(top) if cell.isdecimal()]
        numbers = [int(top[i]) for i in places]
        steps = {b - a for a, b in pairwise(numbers)}
        if (
            len(steps) != 1
            or min(steps) < 1
            or any(_VALUE.fullmatch(c) for c in top if not c.isdecimal())
        ):
            return False
        if numbers == list(range(len(top))) and len(top) > 2:
            return True
        again = any(
            row[i : i + 1] == [top[i]]
            for row in self.rows[self.top + 1 :]
            for i in places[:_CELLS_READ]
        )
        return bool(found(top, names)) and (len(numbers) > 3 or not again)

    def _names_texts(self, top: Row, names: Sequence[str]) -> bool:
        """A word above a column of sentences is a name, also beside one that is a label too."""
        body = [row for row in self.rows[self.top + 1 :] if len(row) == len(top)]
        return (
            bool(body and found(top, names))
            and not any(map(_VALUE.fullmatch, top))
            and any(
                cell.isidentifier()
                and sum(" " in row[i].strip() for row in body) > 0.9 * len(body)
                and len({row[i] for row in body}) > len(body) / 2
                for i, cell in enumerate(top[:_CELLS_READ])
            )
        )

    def lacks_first_name(self, header: int) -> bool:
        """R names every column but the first, which holds the rows' own names."""
        body = self.rows[header + 1 :]
        if len(self.rows[header]) != self.width - 1 or not any(row[-1].strip() for row in body):
            return False
        firsts = [row[0].strip() for row in body]
        return len(set(firsts)) == len(firsts) and not any(map(_DECIMAL.fullmatch, firsts))

    def _signs_of_data(self, place: int) -> list[bool]:
        """For each column that has a pattern, whether this row's cell keeps to it."""
        row = self.rows[place]
        if len(row) < self.width:
            return [False]
        signs = []
        for column, (numeric, levels) in self._patterns.items():
            if (cell := row[column].strip().lower()) in (*NA_VALUES, *NUMERIC_NA_VALUES):
                continue
            if numeric:
                signs.append(bool(_VALUE.fullmatch(cell.upper())))
            else:  # A header may come again further down, where files were joined.
                signs.append(any(self.rows[other] != row for other in levels.get(cell, ())))
        return signs

    @cached_property
    def _patterns(self) -> dict[int, tuple[bool, dict[str, list[int]]]]:
        """Columns of values, and columns of a few labels with the rows that each label is in."""
        patterns, everywhere = {}, range(self.width)
        body = [i for i in range(self.top, len(self.rows)) if len(self.rows[i]) >= self.width]
        for column in {*everywhere[:_CELLS_READ], *everywhere[-_CELLS_READ:]}:
            levels: dict[str, list[int]] = {}
            for place in body:
                levels.setdefault(self.rows[place][column].strip().lower(), []).append(place)
            cells = [self.rows[place][column].strip().lower() for place in body[len(body) // 2 :]]
            cells = [cell for cell in cells if cell not in (*NA_VALUES, *NUMERIC_NA_VALUES)]
            numeric = sum(bool(_VALUE.fullmatch(cell.upper())) for cell in cells) > 0.8 * len(cells)
            lone = sum(len(levels[cell]) == 1 for cell in cells)
            if len(body) > 1 and cells and (numeric or lone <= len(cells) / 10):
                patterns[column] = numeric, levels
        return patterns


def preamble(rows: Sequence[Row], names: Sequence[str], comments: int) -> int:
    """How many rows of a long preamble to pass over, so that the header is among the next few.

    Args:
        rows: A file's first rows.
        names: Columns that the header should have.
        comments: How many of the first rows are behind a `#`.
    """
    widths = [sum(map(bool, map(str.strip, row))) for row in rows[: MOST_ABOVE + SAMPLE_ROWS]]

    def starts_table(place: int) -> bool:
        """The rows under it are as wide as it is, and most of those above are not."""
        below = rows[place + 1 : place + 6]
        aligned = all(widths[place] <= len(row) <= len(rows[place]) + 1 for row in below)
        prose = sum(not widths[place] / 2 < width <= widths[place] + 1 for width in widths[:place])
        return bool(below) and aligned and (place <= comments or prose > place / 2)

    wanted = {normalize_name(name) for name in names[:_CELLS_READ]}
    for place, row in enumerate(rows[:MOST_ABOVE] if wanted else ()):
        if place == SAMPLE_ROWS and len(set(map(len, rows))) == 1 and min(widths) > len(row) / 2:
            break  # It is all one table.
        is_first = place == comments == 0
        if place >= comments - 3 and found(row, names) and (is_first or starts_table(place)):
            return place if place > _SHORT_PREAMBLE or place <= comments else 0
    # Rows of data may start with a # too, but then they are as wide as the others.
    body = Counter(widths[comments:]).most_common(1)
    is_prose = body and widths[:comments].count(body[0][0]) < comments / 2
    return comments - 3 if comments > _SHORT_PREAMBLE and is_prose else 0


def find_separator(samples: Mapping[str, Sequence[Row]], names: Sequence[str]) -> str:
    """Given the first rows as each separator cuts them, the one that gives the best table."""

    def merit(separator: str) -> tuple[bool, int, bool, float, bool]:
        if not (rows := samples[separator]):
            return False, 0, False, 0, False
        shape = Shape(rows)
        place = shape.header(names)
        body = rows[(shape.top if place is None else place) + 1 :] or rows
        regular = sum(len(row) == shape.width for row in body) / len(body)
        named = 0 if place is None else found(rows[place], names)
        # Any text has spaces, and a decimal comma is the likelier to pass for a separator.
        possible = separator != "space" or regular > 0.9
        return possible, named, shape.width > 1, regular, separator not in ("comma", "space")

    best = max((separator for separator in samples if separator != "space"), key=merit)
    return "space" if merit("space")[:3] > merit(best)[:3] and not merit(best)[1] else best


def found(row: Row, names: Sequence[str]) -> int:
    """How many of `names` the row has."""
    wanted = {normalize_name(name) for name in names[:_CELLS_READ]}
    ends = row[:_CELLS_READ] + row[-_CELLS_READ:]
    return len(wanted & ({normalize_name(cell[:200]) for cell in ends} | set(map(str.lower, row))))
