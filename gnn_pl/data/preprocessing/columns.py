"""What a kind of column must do, and the plainest kind: categories."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from gnn_pl.core.privacy import MIN_ROWS_PER_NAME
from gnn_pl.core.registry import Registry
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.io.labels import spellings
from gnn_pl.data.preprocessing.row_checks import Doubt
from gnn_pl.formats.rules import CURRENT_RULES, Rules

COLUMNS: Registry["Column"] = Registry("column kind")
MAX_DENSE_LEVELS = 200
_LEAST_ROWS = 3  # That a level must be in, unless it is among the commonest 200.
_BAND = re.compile(r"([(\[])([-+.\de]+|-inf), ([-+.\de]+|inf)([)\]])")


@dataclass(eq=False)
class Column(ABC):
    """The part of a `Preprocessor` that turns one of a table's columns into inputs.

    For a kind of your own, subclass it, set `kind`, and write `inputs` and `encode`. A checkpoint
    holds its `kind` and its attributes, so keep those to numbers, text, arrays and tensors.

    Args:
        name: The column's name in the training table.

    Attributes:
        kind: What `data.kinds`, the log and a checkpoint call it.
        is_sparse: Whether `encode` gives a SciPy sparse array.
        has_parts: Whether each input is a reason of its own in an explanation, as a word is.

    >>> class Length(Column):
    ...     kind = "lengths"
    ...     def inputs(self):
    ...         return [f"log length of {self.name}"]
    ...     def encode(self, values):
    ...         return np.log2([[1 + len(text)] for text in values])
    >>> Length("code").encode(["abc", ""]).tolist()
    [[2.0], [0.0]]
    """

    kind: ClassVar[str]
    is_sparse: ClassVar[bool] = False
    has_parts: ClassVar[bool] = False

    name: str

    def __init_subclass__(cls) -> None:
        cls.kind = COLUMNS.name_of(cls)
        COLUMNS.add(cls)

    @classmethod
    def recognizes(cls, cells: Cells, name: str) -> bool:
        """Whether to read a column this way without being told to. Ours are tried afterwards.

        Args:
            cells: The training table. `cells.strings(name)` gives a column's trimmed text, as
                `(rows,)` with an empty string for a gap.
            name: The column.
        """
        return False

    @staticmethod
    def parse(cells: Cells, name: str) -> Any:
        """The column's values, which an array of row numbers can index. By default its text.

        Args:
            cells: A table, of training rows or new ones.
            name: The column.
        """
        return cells.strings(name)

    @classmethod
    def parse_for_training(cls, cells: Cells, name: str, cache_dir: Path | None) -> Any:
        """As `parse`, with whatever is worth saying or keeping about a training table.

        Args:
            cells, name: As for `parse`.
            cache_dir: Where values that are slow to compute may be kept.
        """
        return cls.parse(cells, name)

    @classmethod
    def fit(cls, name: str, values: Any) -> Self | None:
        """The fitted column, or `None` to leave it out as constant. By default nothing is fitted.

        Args:
            name: The column.
            values: What `parse` gave for the training rows.
        """
        return cls(name)

    @abstractmethod
    def inputs(self) -> list[str]:
        """The name of each input that the column becomes."""

    @abstractmethod
    def encode(self, values: Any) -> Any:
        """`(rows, inputs)` of finite numbers of about unit size, which the network reads as is.

        Args:
            values: What `parse` gave for some rows.
        """

    def doubts(self, values: Any) -> Iterator[Doubt]:
        """Yield a `Doubt` for each way in which new rows may be unlike the training rows.

        Args:
            values: What `parse` gave for new rows.
        """
        yield from ()

    def notes(self, values: Any) -> dict[str, np.ndarray]:
        """Columns of `(rows,)` to write beside the predictions. True and false merge by name.

        Args:
            values: What `parse` gave for new rows.
        """
        return {}


@dataclass(eq=False)
class Category(Column):
    """An input for each level that several rows have, of which a gap is one. Others set none.

    With over 200 levels the inputs are sparse, so that each row costs the same however many.

    Args:
        rare: Levels without an input that are not to be taken for new ones.
        new_share: The share of honest new rows that have a level of neither sort.
        gap_share: The share of the training rows that have a gap.
    """

    kind = "categories"

    levels: list[str]
    rare: tuple[str, ...] = ()
    new_share: float = 0.02
    gap_share: float = 1

    @staticmethod
    def parse(cells: Cells, name: str) -> np.ndarray:
        return cells.labels(name)

    @classmethod
    def parse_for_training(cls, cells: Cells, name: str, cache_dir: Path | None) -> np.ndarray:
        spellings(name, [cells])  # Logs those that count as one.
        return cls.parse(cells, name)

    @classmethod
    def fit(cls, name: str, values: np.ndarray, rules: Rules = CURRENT_RULES) -> Self | None:
        ranked = (counts := Counter(values)).most_common()
        levels = [level for level, count in ranked[:MAX_DENSE_LEVELS] if count >= MIN_ROWS_PER_NAME]
        if rules.keeps_many_levels:
            levels += [level for level, n in ranked[MAX_DENSE_LEVELS:] if n >= _LEAST_ROWS]
        if not levels or len(counts) < 2:
            return None
        rare = [level for level, n in ranked[len(levels) :] if n >= MIN_ROWS_PER_NAME or not level]
        # Good and Turing: a level that was seen n times comes as often as those seen n + 1 times.
        unknown = sum(count for count in counts.values() if count <= MIN_ROWS_PER_NAME)
        shares = (unknown + 1) / (len(values) + 1), (counts[""] + 1) / (len(values) + 1)
        return cls(name, sorted(levels), tuple(rare), *shares)

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return len(self.levels) > MAX_DENSE_LEVELS

    def inputs(self) -> list[str]:
        return [f"{self.name}={v}" if v else f"{self.name} is missing" for v in self.levels]

    def places(self, values: np.ndarray) -> np.ndarray:
        """`(rows,)`, the number of the input that each value sets, or -1 if it sets none."""
        return _places(values, self.levels)

    def encode(self, values: np.ndarray) -> Any:
        places = self.places(values)
        if not self.is_sparse:
            return (np.arange(len(self.levels))[:, None] == places).T
        known = places >= 0
        entries = np.ones(known.sum(), np.float32), places[known], np.r_[0, known.cumsum()]
        return sparse.csr_array(entries, (len(values), len(self.levels)))

    def doubts(self, values: np.ndarray) -> Iterator[Doubt]:
        unseen, gaps = _places(values, [*self.levels, *self.rare]) < 0, values == ""
        yield Doubt("a level that training did not see", unseen & ~gaps, self.new_share)
        yield Doubt("a gap, where training had none", unseen & gaps, self.new_share)
        yield Doubt("nothing but gaps", gaps, self.gap_share, needs=1)


def _places(values: np.ndarray, levels: list[str]) -> np.ndarray:
    # A spreadsheet or pandas will have turned 007 into 7.
    known = {v.lstrip("0"): i for i, v in enumerate(levels) if v.isdecimal() and int(v)}
    # pandas writes the band (0, 3] as (0.0, 3.0] once its column has a gap.
    for i, level in enumerate(levels):
        if band := _BAND.fullmatch(level):
            whole = [end.removesuffix(".0") for end in band.group(2, 3)]
            for low, high in (whole, [f"{end}.0" for end in whole]):
                known[f"{band[1]}{low}, {high}{band[4]}"] = i
    known |= {level: i for i, level in enumerate(levels)}
    return np.fromiter(map(known.get, values, repeat(-1)), np.int32, len(values))
