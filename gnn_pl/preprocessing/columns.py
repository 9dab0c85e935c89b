"""Each kind of column: how its cells are read, and how they become a network's inputs.

A fitted column is a few plain values, so a checkpoint can hold it.
"""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnn_pl.core.errors import InputError, require_extra
from gnn_pl.core.kinds import Kinds
from gnn_pl.preprocessing.counted import Counted, count_words
from gnn_pl.preprocessing.scaling import CountScaling, StandardScaling, signed_log
from gnn_pl.tables.cells import Cells, is_text
from gnn_pl.tables.dates import read_dates
from gnn_pl.tables.labels import spellings
from gnn_pl.tables.numbers import NUMERIC_GAPS, look_like_numbers, read_numbers
from gnn_pl.tables.spelling import FLAGS, folded

COLUMNS: Kinds["Column"] = Kinds("column kind")
MOST_LEVELS = 200
MOST_WORDS = 10_000
_FARTHEST = 1e4  # In deviations. A wilder value could overflow the network.
log = logging.getLogger(__name__)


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

    >>> class Length(Column):
    ...     kind = "lengths"
    ...     def inputs(self):
    ...         return [f"log length of {self.name}"]
    ...     def encode(self, values):
    ...         return np.log2([[1 + len(text)] for text in values])
    >>> Length("code").encode(Length.parse(Cells.of({"code": ["abc", None]}), "code")).tolist()
    [[2.0], [0.0]]
    """

    kind: ClassVar[str]
    is_sparse: ClassVar[bool] = False

    name: str

    def __init_subclass__(cls) -> None:
        cls.kind = COLUMNS.name_of(cls)
        COLUMNS.add(cls)

    @classmethod
    def recognizes(cls, cells: Cells, name: str) -> bool:
        """Whether to read a column this way without being told to. Ours are tried afterwards.

        Args:
            cells: The training table.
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

    def notes(self, values: Any) -> dict[str, np.ndarray]:
        """Columns of true and false, `(rows,)` each, to write beside the predictions.

        Args:
            values: What `parse` gave for new rows.
        """
        return {}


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
    def parse_for_training(cls, cells: Cells, name: str, cache_dir: Path | None) -> np.ndarray:
        spellings(name, [cells])  # Logs those that count as one.
        return cls.parse(cells, name)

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
    is_sparse = True

    words: list[str]
    rarity: Tensor

    @staticmethod
    def parse(cells: Cells, name: str) -> Counted:
        return count_words(cells.text(name).fill_null("").to_pylist())

    @classmethod
    def fit(cls, name: str, values: Counted) -> Self | None:
        if not (words := values.commonest(MOST_WORDS)):
            raise InputError(f'The vocabulary is empty: "{name}" holds only stop words or gaps.')
        return cls(name, words, CountScaling.fit(values.only(words)).rarity)

    def inputs(self) -> list[str]:
        return [f"{self.name}: {word}" for word in self.words]

    def encode(self, values: Counted) -> sparse.csr_array:
        batch = CountScaling(self.rarity)(values.only(self.words))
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
        from gnn_pl.preprocessing.molecules import describe_molecules

        x, names = describe_molecules(cells.text(name).fill_null("").to_pylist(), cache_dir)
        x.data = signed_log(x.data).astype(np.float32)
        return Counted(x, names)

    @classmethod
    def parse_for_training(cls, cells: Cells, name: str, cache_dir: Path | None) -> Counted:
        values = cls.parse(cells, name, cache_dir)
        if values.empty.all():
            raise cells.refusal(name, 0, "and RDKit reads none of it as SMILES. Check data.smiles.")
        if rejected := values.empty.sum():
            message = "RDKit rejected %d of %d molecules. They get mean features."
            log.warning(message, rejected, len(cells))
        return values

    @classmethod
    def fit(cls, name: str, values: Counted) -> Self | None:
        if values.empty.all():
            return None
        features = values.descriptors_and_common_fragments(0.02)
        x = values.dense(features)
        mean = torch.from_numpy(x).nanmean(0, dtype=torch.float64).nan_to_num()
        fitted = StandardScaling.fit(np.where(np.isnan(x), mean.float().numpy(), x))
        return cls(name, features, fitted.mean, fitted.scale)

    def inputs(self) -> list[str]:
        return [f"{self.name}: {feature}" for feature in self.features]

    def encode(self, values: Counted) -> np.ndarray:
        scaling = StandardScaling(self.mean, self.scale, squash=True)
        return scaling(values.dense(self.features)).nan_to_num_().numpy()

    def notes(self, values: Counted) -> dict[str, np.ndarray]:
        return {"molecule_rejected": values.empty}
