"""Finding a table's header and separator, by looking for the columns that were asked for."""

from collections.abc import Mapping, Sequence

from gnn_pl.tables.spelling import folded_name

Row = list[str]
SAMPLE_ROWS = 50
_CELLS_READ = 200  # Of each row. Folding every cell of a wide table's sample would take seconds.


def find_header(rows: Sequence[Row], names: Sequence[str]) -> int:
    """The first row with the most of `names`. A title loses a tie, since it is narrow.

    >>> find_header([["Label", "", ""], ["", "age", "label"], ["1", "30", "label"]], ["label"])
    1
    """
    filled = [sum(map(bool, map(str.strip, row))) for row in rows]
    wide = [count > max(filled) / 2 for count in filled]
    return max(range(len(rows)), key=lambda i: (_found(rows[i], names), wide[i]))


def find_separator(samples: Mapping[str, Sequence[Row]], names: Sequence[str]) -> str:
    """Given the first rows as each separator cuts them, the one that gives the best header."""

    def merit(separator: str) -> tuple[int, bool, int]:
        if not (rows := samples[separator]):
            return 0, False, 0
        header = rows[find_header(rows, names)]
        return _found(header, names), len(header) > 1, sum(len(row) == len(header) for row in rows)

    return max(samples, key=merit)


def _found(row: Row, names: Sequence[str]) -> int:
    wanted = {folded_name(name) for name in names[:_CELLS_READ]}
    ends = row[:_CELLS_READ] + row[-_CELLS_READ:]
    return len(wanted & ({folded_name(cell[:200]) for cell in ends} | set(map(str.lower, row))))
