"""Each kind of column: how its cells are read, and how they become a network's inputs.

A fitted column is a few plain values, so a checkpoint can hold it.
"""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnn_pl.data.counted import Counted, count_words
from gnn_pl.data.features import ColumnFeatures, CountFeatures, signed_log
from gnn_pl.data.table.cells import Cells, is_text
from gnn_pl.data.table.dates import read_dates
from gnn_pl.data.table.numbers import NUMERIC_GAPS, look_like_numbers, read_numbers
from gnn_pl.data.table.spelling import FLAGS, folded
from gnn_pl.errors import require_extra

MOST_LEVELS = 200
MOST_WORDS = 10_000
_FARTHEST = 1e4  # In deviations. A wilder value could overflow the network.


@dataclass(eq=False)
class Column(ABC):
    kind: ClassVar[str]

    name: str

    @staticmethod
    @abstractmethod
    def parse(cells: Cells, name: str) -> Any:
        """The column's values, as something that an array of row numbers can index."""

    @classmethod
    @abstractmethod
    def fit(cls, name: str, values: Any) -> Self | None:
        """From the training rows' values. `None` if they tell no rows apart."""

    @abstractmethod
    def inputs(self) -> list[str]:
        """The name of each input that the column becomes."""

    @abstractmethod
    def encode(self, values: Any) -> Any:
        """`(rows, inputs)`, dense or sparse."""


@dataclass(eq=False)
class Number(Column):
    """Standardised, with the mean in each gap.

    Args:
        gaps: Whether training rows had any. If so, a second input marks them.
    """

    kind = "numbers"

    mean: float
    scale: float
    gaps: bool

    @staticmethod
    def parse(cells: Cells, name: str) -> np.ndarray:
        return read_numbers(cells, name)

    @classmethod
    def fit(cls, name: str, values: np.ndarray) -> Self | None:
        known = values[~np.isnan(values)]
        gaps = len(known) < len(values)
        if not len(known) or (known.min() == known.max() and not gaps):
            return None
        size = np.abs(known).max() or 1  # Keeps the squares of huge values finite.
        mean, deviation = (known / size).mean() * size, (known / size).std() * size
        return cls(name, float(mean), float(deviation or 1), gaps)

    def inputs(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: 1 + self.gaps]

    def encode(self, values: np.ndarray) -> np.ndarray:
        gaps = np.isnan(values)
        standard = np.where(gaps, 0, (values - self.mean) / self.scale).clip(-_FARTHEST, _FARTHEST)
        return np.column_stack([standard, gaps]) if self.gaps else standard[:, None]


class Flag(Number):
    kind = "yes or no"

    @staticmethod
    def parse(cells: Cells, name: str) -> np.ndarray:
        if is_text(cells[name]):
            texts, places = cells.distinct(name, NUMERIC_GAPS)
            words = [FLAGS.get(folded(text)) for text in texts]
            if None not in words:
                return np.array([*words, np.nan])[places]
            if not (numbers := look_like_numbers(texts)).all():
                stray = next((i for i, w in enumerate(words) if w is None and not numbers[i]), 0)
                why = "which is neither yes nor no. Mend it, or add it to data.missing."
                raise cells.refusal(name, (places == stray).argmax(), why)
        return read_numbers(cells, name)  # A count can have been only 0 or 1 in training.


class Date(Number):
    kind = "dates"

    @staticmethod
    def parse(cells: Cells, name: str) -> np.ndarray:
        return read_dates(cells, name)


@dataclass(eq=False)
class Category(Column):
    """An input for each common level, of which a gap is one. Any other level sets none of them."""

    kind = "categories"

    levels: list[str]

    @staticmethod
    def parse(cells: Cells, name: str) -> np.ndarray:
        return cells.labels(name)

    @classmethod
    def fit(cls, name: str, values: np.ndarray) -> Self | None:
        counts = Counter(values)
        levels = sorted(level for level, count in counts.most_common(MOST_LEVELS) if count > 1)
        return cls(name, levels) if levels and len(counts) > 1 else None

    def inputs(self) -> list[str]:
        return [f"{self.name}={v}" if v else f"{self.name} is missing" for v in self.levels]

    def encode(self, values: np.ndarray) -> np.ndarray:
        # A spreadsheet or pandas will have turned 007 into 7.
        known = {
            level.lstrip("0"): i
            for i, level in enumerate(self.levels)
            if level.isdecimal() and int(level)
        }
        known |= {level: i for i, level in enumerate(self.levels)}
        places = np.array([known.get(value, -1) for value in values])
        return places[:, None] == np.arange(len(self.levels))


@dataclass(eq=False)
class Words(Column):
    """TF-IDF of the words that are in the most training rows."""

    kind = "text"

    words: list[str]
    rarity: Tensor

    @staticmethod
    def parse(cells: Cells, name: str) -> Counted:
        return count_words(cells.text(name).fill_null("").to_pylist())

    @classmethod
    def fit(cls, name: str, values: Counted) -> Self | None:
        if not (words := values.commonest(MOST_WORDS)):
            return None
        return cls(name, words, CountFeatures.fit(values.only(words)).rarity)

    def inputs(self) -> list[str]:
        return [f"{self.name}: {word}" for word in self.words]

    def encode(self, values: Counted) -> sparse.csr_array:
        batch = CountFeatures(self.rarity)(values.only(self.words))
        return sparse.csr_array((batch.values().numpy(), batch.indices().numpy()), batch.shape)


@dataclass(eq=False)
class Molecule(Column):
    """RDKit's descriptors and common fragments, from SMILES. A rejected molecule gets the means."""

    kind = "molecules"

    features: list[str]
    mean: Tensor
    scale: Tensor

    @staticmethod
    def parse(cells: Cells, name: str, cache_dir: Path | None = None) -> Counted:
        require_extra("chem", "rdkit")
        from gnn_pl.data.molecules import describe_molecules

        x, names = describe_molecules(cells.text(name).fill_null("").to_pylist(), cache_dir)
        x.data = signed_log(x.data).astype(np.float32)
        return Counted(x, names)

    @classmethod
    def fit(cls, name: str, values: Counted) -> Self | None:
        if values.empty.all():
            return None
        features = values.descriptors_and_common_fragments(0.02)
        x = values.dense(features)
        mean = torch.from_numpy(x).nanmean(0, dtype=torch.float64).nan_to_num()
        fitted = ColumnFeatures.fit(np.where(np.isnan(x), mean.float().numpy(), x))
        return cls(name, features, fitted.mean, fitted.scale)

    def inputs(self) -> list[str]:
        return [f"{self.name}: {feature}" for feature in self.features]

    def encode(self, values: Counted) -> np.ndarray:
        features = ColumnFeatures(self.mean, self.scale, squash=True)
        return features(values.dense(self.features)).nan_to_num_().numpy()


COLUMNS = {kind.__name__: kind for kind in (Number, Flag, Date, Category, Words, Molecule)}
