"""Checking new rows against what training saw."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import bdtrc

from gnn_pl.core.errors import short_list

WHOLE_ROW = ""  # In place of a column's name, for a doubt about a row as a whole.
_EXAMPLES = 3
_MOST_MESSAGES = 20


@dataclass
class Doubt:
    """Something that some of a column's new values have, and its training values seldom had.

    Args:
        what: It follows "has", as in "a level that training did not see".
        rows: `(rows,)`, true where it is so.
        usual: The share of honest new rows in which to expect it.
        needs: 0 if it makes each such row doubtful. Otherwise, the share of all rows that it must
            reach: one value off to the side is nothing, but most of them are other units.
        certain: Whether some value is beyond anything that chance explains.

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
    """The doubts about a whole table, which may come in blocks.

    Args:
        confirmed: Doubts with a `needs` that an earlier pass has found the table to meet.
    """

    confirmed: frozenset[tuple[str, str]] = frozenset()
    rows: int = 0
    _counts: dict[tuple[str, str], _Count] = field(default_factory=dict)

    def add(
        self, doubts: Iterable[tuple[str, Doubt]], rows: int, cell: Callable[[str, int], object]
    ) -> np.ndarray:
        """Count a block. Returns `(rows,)` of text: what is doubtful about each row, or nothing.

        Args:
            doubts: Each with its column's name.
            cell: Gives a column's value in a row, as it was written.
        """
        self.rows += rows
        said = defaultdict(list)
        for name, doubt in doubts:
            count = self._counts.setdefault((name, doubt.what), _Count(doubt))
            count.rows += len(places := np.flatnonzero(doubt.rows).tolist())
            count.certain |= doubt.certain
            for row in places[:20] if name and len(count.examples) < _EXAMPLES else ():
                if (value := cell(name, row)) not in (None, "") and len(count.examples) < _EXAMPLES:
                    count.examples[str(value)[:30]] = None
            if not doubt.needs or (name, doubt.what) in self.confirmed:
                for row in places:
                    said[row].append(f"{name or 'The row'} has {doubt.what}")
        texts = np.full(rows, "", object)
        for row, parts in said.items():
            texts[row] = "; ".join(parts[:5]) + f"; and {len(parts) - 5} more" * (len(parts) > 5)
        return texts

    def widespread(self) -> frozenset[tuple[str, str]]:
        """The doubts with a `needs` that the table meets."""
        return frozenset(
            key for key, count in self._counts.items() if count.doubt.needs and self._stands(count)
        )

    def messages(self, source: str) -> list[str]:
        """One for each doubt that is more common than honest new rows would make it."""
        found = self._beyond_chance()
        messages = [
            f"In {count.rows:,} of {self.rows:,} rows of {source}, "
            + (f'"{name}" has {what}' if name else f"the row has {what}")
            + (f", such as {', '.join(map(repr, count.examples))}." if count.examples else ".")
            for (name, what), count in found[:_MOST_MESSAGES]
        ]
        if rest := [name for (name, _), _ in found[_MOST_MESSAGES:]]:
            messages.append(f"These columns of {source} are doubtful too: {short_list(rest)}.")
        return messages

    def _beyond_chance(self) -> list[tuple[tuple[str, str], _Count]]:
        found: dict[tuple[str, str], _Count] = {}
        most = dict[str, int]()
        for (name, what), count in self._counts.items():
            # A column's doubts come sharpest first, and a vaguer one needs twice the rows.
            if self._stands(count) and not (
                count.doubt.needs and count.rows <= 2 * most.get(name, 0)
            ):
                found[name, what], most[name] = count, count.rows
        return list(found.items())

    def _stands(self, count: _Count) -> bool:
        doubt = count.doubt
        if not count.rows or count.rows < doubt.needs * self.rows:
            return False
        chance = bdtrc(count.rows - 1, self.rows, doubt.usual)
        return count.certain or bool(chance < (1e-4 if doubt.needs else 0.02))
