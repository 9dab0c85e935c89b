"""A column of text, which becomes the counts of its words."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy import sparse
from torch import Tensor

from gnn_pl.core.errors import InputError
from gnn_pl.core.privacy import MIN_ROWS_PER_NAME
from gnn_pl.core.sparse_batch import as_matrix
from gnn_pl.data import disk
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.preprocessing.columns import Column
from gnn_pl.data.preprocessing.count_matrix import (
    MIN_TERM_ROWS,
    CountMatrix,
    count_english_words,
    count_words,
)
from gnn_pl.data.preprocessing.row_checks import Doubt
from gnn_pl.data.preprocessing.scaling import CountScaling
from gnn_pl.formats.rules import CURRENT_RULES, Rules

MAX_WORDS, MAX_EXTRA_TERMS = 10_000, 40_000


@dataclass(eq=False)
class Words(Column):
    """Encodes text as the TF-IDF of the words and word pairs that most training rows have.

    Args:
        blank_share: The expected share of new rows that have no word of the vocabulary.
    """

    kind = "text"
    is_sparse = has_parts = True

    words: list[str]
    rarity: Tensor
    blank_share: float = 0.02

    @staticmethod
    def parse(cells: Cells, name: str, pairs: int = 1) -> CountMatrix:
        pairs *= cells.file.rules.counts_word_pairs
        return count_words(cells.text(name).fill_null("").to_pylist(), pairs)

    @classmethod
    def parse_for_training(cls, cells: Cells, name: str, cache_dir: Path | None) -> CountMatrix:
        return cls.parse(cells, name, MIN_TERM_ROWS)

    @classmethod
    def fit(cls, name: str, values: CountMatrix, rules: Rules = CURRENT_RULES) -> Self | None:
        extra = MAX_EXTRA_TERMS * any(" " in name for name in values.names)
        if not (words := values.vocabulary(MAX_WORDS, extra, rules)):
            raise InputError(f'The vocabulary is empty: "{name}" holds no words that rows share.')
        x = values.only(words)
        # Leave-one-out estimate: unlike a training row, a new row adds nothing to the vocabulary.
        shared = disk.column_counts(x) > MIN_ROWS_PER_NAME
        is_blank = disk.per_row(x, lambda block: block @ shared == 0)
        blank = (np.count_nonzero(is_blank) + 1) / (x.shape[0] + 1)
        return cls(name, words, CountScaling.fit(x).rarity, blank)

    def inputs(self) -> list[str]:
        return [f"{self.name}: {word}" for word in self.words]

    def encode(self, values: CountMatrix) -> sparse.csr_array:
        return as_matrix(CountScaling(self.rarity)(values.only(self.words)))

    def doubts(self, values: CountMatrix) -> Iterator[Doubt]:
        unknown = np.diff(values.only(self.words).indptr) == 0
        yield Doubt("no word that the model knows", unknown & ~values.empty, self.blank_share)
        yield Doubt("no words at all", values.empty, self.blank_share, needs=0.9)


class EnglishWords(Words):
    """Encodes text without English stop words, as is usual for the published text data sets."""

    kind = "English text"

    @staticmethod
    def parse(cells: Cells, name: str, pairs: int = 1) -> CountMatrix:
        pairs *= cells.file.rules.counts_word_pairs
        return count_english_words(cells.text(name).fill_null("").to_pylist(), pairs)
