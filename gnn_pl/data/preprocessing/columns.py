"""`Column`, the base class of every kind of column, and `Category`, the simplest kind."""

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
from gnn_pl.data.preprocessing.row_checks import ALL_MISSING, NEWLY_MISSING, Doubt
from gnn_pl.formats.rules import CURRENT_RULES, Rules

COLUMNS: Registry["Column"] = Registry("column kind")
MAX_DENSE_LEVELS = 200
_MIN_SPARSE_LEVEL_ROWS = 3  # The rows that a level needs, unless it is among the commonest 200.
_INTERVAL = re.compile(r"([(\[])([-+.\de]+|-inf), ([-+.\de]+|inf)([)\]])")


@dataclass(eq=False)
class Column(ABC):
    """The part of a `Preprocessor` that turns one of a table's columns into inputs.

    For a kind of your own, subclass it, set `kind`, and write `inputs` and `encode`. A checkpoint
    holds its `kind` and its attributes, so keep those to numbers, text, arrays and tensors.

    Args:
        name: The column's name in the training table.

    Attributes:
        kind: The name of this kind in `data.kinds`, the log and checkpoints.
        is_sparse: Whether `encode` gives a SciPy sparse array.
        has_parts: Whether each input stands alone, as a word does. Explanations then list the
            inputs separately, and `fit` is also given any rows without a target.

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
        """Tell whether to use this kind for a column by default. Built-in kinds are tried last.

        Args:
            cells: The training table. `cells.strings(name)` gives a column's trimmed text, as
                `(rows,)` with an empty string for a missing value.
            name: The column's name.
        """
        return False

    @staticmethod
    def parse(cells: Cells, name: str) -> Any:
        """Return the column's values in a form that an array of row numbers can index.

        Args:
            cells: A table of training rows or new rows. By default, its text is returned.
            name: The column's name.
        """
        return cells.strings(name)

    @classmethod
    def parse_for_training(cls, cells: Cells, name: str, cache_dir: Path | None) -> Any:
        """Parse the training table as `parse` does. An override may also log, check or cache.

        Args:
            cells: The training table.
            name: The column's name.
            cache_dir: The folder for caching values that are slow to compute, if there is one.
        """
        return cls.parse(cells, name)

    @classmethod
    def fit(cls, name: str, values: Any) -> Self | None:
        """Return the fitted column, or `None` to drop it as constant. The default fits nothing.

        Args:
            name: The column's name.
            values: What `parse` returned for the training rows.
        """
        return cls(name)

    @abstractmethod
    def inputs(self) -> list[str]:
        """Return the name of each input that the column becomes."""

    @abstractmethod
    def encode(self, values: Any) -> Any:
        """Return `(rows, inputs)` of finite numbers of about unit size, ready for the network.

        Args:
            values: What `parse` returned for some rows.
        """

    def doubts(self, values: Any) -> Iterator[Doubt]:
        """Yield a `Doubt` for each way in which new rows may differ from the training rows.

        Args:
            values: What `parse` returned for new rows.
        """
        yield from ()

    def notes(self, values: Any) -> dict[str, np.ndarray]:
        """Return extra `(rows,)` columns for the predictions. Booleans of one name are ORed.

        Args:
            values: What `parse` returned for new rows.
        """
        return {}


@dataclass(eq=False)
class Category(Column):
    """One-hot encodes the levels that several rows have. "Missing" counts as a level.

    Any other level is encoded as zeros. With over 200 levels, the inputs are sparse.

    Args:
        rare: Levels that were seen in training, and so cause no warning, but have no input.
        new_share: The expected share of new rows with a level in neither `levels` nor `rare`.
        gap_share: The share of the training rows in which the value is missing.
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
        spellings(name, [cells])  # Logs the spellings that are merged.
        return cls.parse(cells, name)

    @classmethod
    def fit(cls, name: str, values: np.ndarray, rules: Rules = CURRENT_RULES) -> Self | None:
        ranked = (counts := Counter(values)).most_common()
        levels = [level for level, count in ranked[:MAX_DENSE_LEVELS] if count >= MIN_ROWS_PER_NAME]
        if rules.keeps_many_levels:
            others = ranked[MAX_DENSE_LEVELS:]
            levels += [level for level, count in others if count >= _MIN_SPARSE_LEVEL_ROWS]
        if not levels or len(counts) < 2:
            return None
        rare = [level for level, n in ranked[len(levels) :] if n >= MIN_ROWS_PER_NAME or not level]
        # The Good-Turing estimate of how often a new row has a level that was not kept.
        unknown = sum(count for count in counts.values() if count <= MIN_ROWS_PER_NAME)
        shares = (unknown + 1) / (len(values) + 1), (counts[""] + 1) / (len(values) + 1)
        return cls(name, sorted(levels), tuple(rare), *shares)

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return len(self.levels) > MAX_DENSE_LEVELS

    def inputs(self) -> list[str]:
        return [f"{self.name}={v}" if v else f"{self.name} is missing" for v in self.levels]

    def places(self, values: np.ndarray) -> np.ndarray:
        """Return `(rows,)`: the index of the input that each value sets, or -1 for none."""
        return _level_indices(values, self.levels)

    def encode(self, values: np.ndarray) -> Any:
        places = self.places(values)
        if not self.is_sparse:
            return (np.arange(len(self.levels))[:, None] == places).T
        known = places >= 0
        entries = np.ones(known.sum(), np.float32), places[known], np.r_[0, known.cumsum()]
        return sparse.csr_array(entries, (len(values), len(self.levels)))

    def doubts(self, values: np.ndarray) -> Iterator[Doubt]:
        unseen, missing = _level_indices(values, [*self.levels, *self.rare]) < 0, values == ""
        yield Doubt("a level that training did not see", unseen & ~missing, self.new_share)
        yield Doubt(NEWLY_MISSING, unseen & missing, self.new_share)
        yield Doubt(ALL_MISSING, missing, self.gap_share, needs=1)


def _level_indices(values: np.ndarray, levels: list[str]) -> np.ndarray:
    # A spreadsheet or pandas will have turned 007 into 7.
    known = {v.lstrip("0"): i for i, v in enumerate(levels) if v.isdecimal() and int(v)}
    # pandas writes the interval (0, 3] as (0.0, 3.0] if its column has a missing value.
    for i, level in enumerate(levels):
        if interval := _INTERVAL.fullmatch(level):
            whole = [end.removesuffix(".0") for end in interval.group(2, 3)]
            for low, high in (whole, [f"{end}.0" for end in whole]):
                known[f"{interval[1]}{low}, {high}{interval[4]}"] = i
    known |= {level: i for i, level in enumerate(levels)}
    return np.fromiter(map(known.get, values, repeat(-1)), np.int32, len(values))
