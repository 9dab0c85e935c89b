"""Finding a table's header and its separator from the layout of its first rows."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from gnn_pl.data.io.options import NA_VALUES, NUMERIC_NA_VALUES, normalize_name

Row = list[str]
SAMPLE_ROWS = 50
MOST_ABOVE = 1000  # The most rows of titles and comments that may precede a table.
_SHORT_PREAMBLE = 10  # `Shape` finds the header below this many rows without help.
_CELLS_CHECKED = 200  # At each end of a row. Normalizing a whole wide sample takes seconds.
# A number, a date or a time, in any format.
_VALUE = re.compile(r"[^\w\s]{0,2} ?[.,]?\d[\d\s.,:/'+\-ETZe]*[^\w\s]{0,2}")
_MISSING = {*NA_VALUES, *NUMERIC_NA_VALUES}
_DECIMAL = re.compile(r"[-+]?\d*[.,]\d+")


@dataclass
class Shape:
    """The layout of a table, inferred from its first rows that are not blank."""

    rows: Sequence[Row]

    @cached_property
    def width(self) -> int:
        """The most common number of cells in a row of data."""
        return Counter(map(len, self.rows[len(self.rows) // 2 :])).most_common(1)[0][0]

    @cached_property
    def top(self) -> int:
        """The index of the first row that is not a title. A title fills few cells."""
        filled = [sum(map(bool, map(str.strip, row))) for row in self.rows]
        return next(i for i, n in enumerate(filled) if n > min(max(filled), self.width) / 2)

    def header(self, names: Sequence[str]) -> int | None:
        """Return the header's index, or `None` if the table starts with a row of data.

        Only rows above the data can be the header. If there are several, as with a line of units,
        it is the one with the most of `names`, and then with the most distinct cells.

        >>> Shape([["Label", "", ""], ["id", "age", "label"], ["1", "30", "ill"]]).header(["ill"])
        1
        >>> Shape([["30", "ill"], ["41", "ill"], ["52", "well"]]).header(["ill"]) is None
        True
        """
        top = [cell.strip() for cell in self.rows[self.top]]
        if self._is_numeric_header(top, names) or self._heads_text_column(top, names):
            return self.top
        above = []
        for index in range(self.top, len(self.rows)):
            matches = self._matches_patterns(index)
            if matches and all(matches):
                break
            if index == self.top or (matches and not any(matches)):
                above.append(index)
        rows = {i: self.rows[i] for i in above}
        scores = {i: (count_names(row, names), len(set(row) - {""})) for i, row in rows.items()}
        return max(scores, key=scores.__getitem__, default=None)

    def first_row(self, header: int, single_unit: bool = True) -> int:
        """Return the index of the first row of data, below any units or rules under the header.

        With `single_unit`, a row that holds the unit of just one column is skipped too.
        """
        index = header + 1
        numeric = [i for i, (is_numeric, _) in self._patterns.items() if is_numeric]
        while index < min(header + 4, len(self.rows) // 2) and not self._recurs(index, header):
            if not (single_unit and self._holds_units(index, numeric)):
                if any(matches := self._matches_patterns(index)) or len(matches) < 2:
                    break
                row = self.rows[index]
                if numeric and all(row[i].strip().lower() in NA_VALUES for i in numeric):
                    break  # A real row may have rare labels and no numbers.
            index += 1
        return index

    def _holds_units(self, index: int, numeric: list[int]) -> bool:
        """Tell whether the row holds only words, and only in numeric columns."""
        cells = {i: cell.strip() for i, cell in enumerate(self.rows[index])}
        filled = {i: c for i, c in cells.items() if c.lower() not in _MISSING}
        are_words = all(i in numeric and not _VALUE.match(c) for i, c in filled.items())
        return self.width > 1 and bool(filled) and are_words

    def _recurs(self, index: int, header: int) -> bool:
        """Tell whether the row occurs again, other than at the same offset below a header."""
        again = (i for i in range(header + 4, len(self.rows)) if self.rows[i] == self.rows[index])
        return any(self.rows[i - (index - header)] != self.rows[header] for i in again)

    def _is_numeric_header(self, top: Row, names: Sequence[str]) -> bool:
        """Detect a header of evenly spaced integers: years, wavelengths or pandas' defaults."""
        indices = [i for i, cell in enumerate(top) if cell.isdecimal()]
        numbers = [int(top[i]) for i in indices]
        steps = {b - a for a, b in pairwise(numbers)}
        has_other_values = any(_VALUE.fullmatch(cell) for cell in top if not cell.isdecimal())
        if len(steps) != 1 or min(steps) < 1 or has_other_values:
            return False
        if numbers == list(range(len(top))) and len(top) > 2:
            return True
        body, checked = self.rows[self.top + 1 :], indices[:_CELLS_CHECKED]
        again = any(row[i : i + 1] == [top[i]] for row in body for i in checked)
        return bool(count_names(top, names)) and (len(numbers) > 3 or not again)

    def _heads_text_column(self, top: Row, names: Sequence[str]) -> bool:
        """Detect a header by a single word above a column of sentences."""
        body = [row for row in self.rows[self.top + 1 :] if len(row) == len(top)]
        if not (body and count_names(top, names)) or any(map(_VALUE.fullmatch, top)):
            return False
        return any(
            cell.isidentifier()
            and sum(" " in row[i].strip() for row in body) > 0.9 * len(body)
            and len({row[i] for row in body}) > len(body) / 2
            for i, cell in enumerate(top[:_CELLS_CHECKED])
        )

    def lacks_first_name(self, header: int) -> bool:
        """Detect R's format, whose header omits the first column, which holds the row names."""
        body = self.rows[header + 1 :]
        if len(self.rows[header]) != self.width - 1 or not any(row[-1].strip() for row in body):
            return False
        firsts = [row[0].strip() for row in body]
        return len(set(firsts)) == len(firsts) and not any(map(_DECIMAL.fullmatch, firsts))

    def _matches_patterns(self, index: int) -> list[bool]:
        """Tell, for each column that has a pattern, whether this row's cell matches it."""
        row = self.rows[index]
        if len(row) < self.width:
            return [False]
        matches = []
        for column, (numeric, levels) in self._patterns.items():
            if (cell := row[column].strip().lower()) in _MISSING:
                continue
            if numeric:
                matches.append(bool(_VALUE.fullmatch(cell.upper())))
            else:  # A header may come again further down, where files were joined.
                matches.append(any(self.rows[other] != row for other in levels.get(cell, ())))
        return matches

    @cached_property
    def _patterns(self) -> dict[int, tuple[bool, dict[str, list[int]]]]:
        """For each numeric or categorical column: whether it is numeric, and each text's rows."""
        patterns, everywhere = {}, range(self.width)
        body = [i for i in range(self.top, len(self.rows)) if len(self.rows[i]) >= self.width]
        for column in {*everywhere[:_CELLS_CHECKED], *everywhere[-_CELLS_CHECKED:]}:
            levels: dict[str, list[int]] = {}
            for index in body:
                levels.setdefault(self.rows[index][column].strip().lower(), []).append(index)
            cells = [self.rows[index][column].strip().lower() for index in body[len(body) // 2 :]]
            cells = [cell for cell in cells if cell not in _MISSING]
            numeric = sum(bool(_VALUE.fullmatch(cell.upper())) for cell in cells) > 0.8 * len(cells)
            singletons = sum(len(levels[cell]) == 1 for cell in cells)
            if len(body) > 1 and cells and (numeric or singletons <= len(cells) / 10):
                patterns[column] = numeric, levels
        return patterns


def preamble(rows: Sequence[Row], names: Sequence[str], comments: int) -> int:
    """Count the rows of a long preamble to skip, so that the header is among the next few.

    The header should have the columns `names`. The first `comments` of the rows start with `#`.
    """
    widths = [sum(map(bool, map(str.strip, row))) for row in rows[: MOST_ABOVE + SAMPLE_ROWS]]

    def starts_table(index: int) -> bool:
        """Tell whether the rows below are as wide as this one, and most of those above are not."""
        below = rows[index + 1 : index + 6]
        aligned = all(widths[index] <= len(row) <= len(rows[index]) + 1 for row in below)
        prose = sum(not widths[index] / 2 < width <= widths[index] + 1 for width in widths[:index])
        return bool(below) and aligned and (index <= comments or prose > index / 2)

    for index, row in enumerate(rows[:MOST_ABOVE] if names else ()):
        if index == SAMPLE_ROWS and len(set(map(len, rows))) == 1 and min(widths) > len(row) / 2:
            break  # It is all one table.
        is_first = index == comments == 0
        if index >= comments - 3 and count_names(row, names) and (is_first or starts_table(index)):
            return index if index > _SHORT_PREAMBLE or index <= comments else 0
    # Rows of data may start with a # too, but then they are as wide as the others.
    body = Counter(widths[comments:]).most_common(1)
    is_prose = body and widths[:comments].count(body[0][0]) < comments / 2
    return comments - 3 if comments > _SHORT_PREAMBLE and is_prose else 0


def find_separator(samples: Mapping[str, Sequence[Row]], names: Sequence[str]) -> str:
    """Return the separator that gives the best table, from the first rows as each splits them."""

    def score(separator: str) -> tuple[bool, int, bool, float, bool]:
        if not (rows := samples[separator]):
            return False, 0, False, 0, False
        shape = Shape(rows)
        index = shape.header(names)
        body = rows[(shape.top if index is None else index) + 1 :] or rows
        regular = sum(len(row) == shape.width for row in body) / len(body)
        named = 0 if index is None else count_names(rows[index], names)
        # Spaces occur in any text and commas in decimals, so both lose a tie.
        possible = separator != "space" or regular > 0.9
        return possible, named, shape.width > 1, regular, separator not in ("comma", "space")

    best = max((separator for separator in samples if separator != "space"), key=score)
    return "space" if score("space")[:3] > score(best)[:3] and not score(best)[1] else best


def count_names(row: Row, names: Sequence[str]) -> int:
    """Count how many of `names` occur in the row."""
    wanted = {normalize_name(name) for name in names[:_CELLS_CHECKED]}
    ends = row[:_CELLS_CHECKED] + row[-_CELLS_CHECKED:]
    return len(wanted & ({normalize_name(cell[:200]) for cell in ends} | set(map(str.lower, row))))
