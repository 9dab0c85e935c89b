"""Warning about new rows that differ from the training rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import bdtrc

from gnn_pl.core.errors import short_list

WHOLE_ROW = ""  # In place of a column's name, for a doubt about a row as a whole.
NEWLY_MISSING = "a missing value, where training had none"
ALL_MISSING = "only missing values"
_EXAMPLES = 3
_MAX_MESSAGES = 20


@dataclass
class Doubt:
    """A warning about those of a column's new values that are unlike its training values.

    Args:
        what: The warning's text after "has", such as "a level that training did not see".
        rows: `(rows,)`, true for each row that the warning applies to.
        usual: The share of rows in which to expect it, if they are like the training rows.
        needs: The share of all rows that it must apply to before any row gets the warning. For
            example, one small value means nothing, but mostly small values suggest another unit.
        certain: Whether to report it even if its frequency could be due to chance.

    >>> Doubt("a bearing above 360", np.array([10, 400]) > 360).rows.tolist()
    [False, True]
    """

    what: str
    rows: np.ndarray
    usual: float = 0
    needs: float = 0
    certain: bool = False


@dataclass
class _Count:
    doubt: Doubt
    rows: int = 0
    certain: bool = False
    examples: dict[str, None] = field(default_factory=dict)


@dataclass
class DoubtCounter:
    """Counts the doubts about a whole table, which may come in blocks.

    `confirmed` holds the `(column, what)` of doubts that an earlier pass found to be `widespread`.
    """

    confirmed: frozenset[tuple[str, str]] = frozenset()
    rows: int = 0
    _counts: dict[tuple[str, str], _Count] = field(default_factory=dict)

    def add(
        self, doubts: Iterable[tuple[str, Doubt]], rows: int, cell: Callable[[str, int], object]
    ) -> np.ndarray:
        """Count one block's doubts, and return `(rows,)` of warnings or empty strings.

        Args:
            doubts: Pairs of a column's name and a doubt.
            cell: Returns a column's raw value in a row, to quote as an example.
        """
        self.rows += rows
        warnings = defaultdict(list)
        for name, doubt in doubts:
            count = self._counts.setdefault((name, doubt.what), _Count(doubt))
            count.rows += len(flagged := np.flatnonzero(doubt.rows).tolist())
            count.certain |= doubt.certain
            for row in flagged[:20] if name and len(count.examples) < _EXAMPLES else ():
                if (value := cell(name, row)) not in (None, "") and len(count.examples) < _EXAMPLES:
                    count.examples[str(value)[:30]] = None
            if not doubt.needs or (name, doubt.what) in self.confirmed:
                for row in flagged:
                    warnings[row].append(f"{name or 'The row'} has {doubt.what}")
        texts = np.full(rows, "", object)
        for row, parts in warnings.items():
            texts[row] = "; ".join(parts[:5]) + f"; and {len(parts) - 5} more" * (len(parts) > 5)
        return texts

    def widespread(self) -> frozenset[tuple[str, str]]:
        """Return the doubts that have a `needs`, and apply to at least that share of the rows."""
        significant = (key for key, count in self._counts.items() if self._is_significant(count))
        return frozenset(key for key in significant if self._counts[key].doubt.needs)

    def messages(self, source: str) -> list[str]:
        """Write a message for each doubt that is more frequent than chance would explain."""
        messages, names, reported_rows = [], [], dict[str, int]()
        for (name, what), count in self._counts.items():
            # A column's most specific doubt comes first. A vaguer one needs twice as many rows.
            is_redundant = count.doubt.needs and count.rows <= 2 * reported_rows.get(name, 0)
            if self._is_significant(count) and not is_redundant:
                reported_rows[name] = count.rows
                place = f"In {count.rows:,} of {self.rows:,} rows of {source}"
                subject = f'"{name}"' if name else "the row"
                end = f", such as {', '.join(map(repr, count.examples))}" if count.examples else ""
                messages.append(f"{place}, {subject} has {what}{end}.")
                names.append(name)
        if len(names) > _MAX_MESSAGES:
            rest = short_list(names[_MAX_MESSAGES:])
            messages[_MAX_MESSAGES:] = [f"These columns of {source} are doubtful too: {rest}."]
        return messages

    def _is_significant(self, count: _Count) -> bool:
        doubt = count.doubt
        if not count.rows or count.rows < doubt.needs * self.rows:
            return False
        p_value = bdtrc(count.rows - 1, self.rows, doubt.usual)
        return count.certain or bool(p_value < (1e-4 if doubt.needs else 0.02))
