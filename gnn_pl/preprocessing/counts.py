"""Columns that become many counts: the words of texts, and the fragments of molecules."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnn_pl.core.errors import InputError, require_extra, some
from gnn_pl.core.sparse_batch import as_matrix
from gnn_pl.preprocessing.columns import Column
from gnn_pl.preprocessing.counted import Counted, count_english_words, count_words
from gnn_pl.preprocessing.doubts import Doubt
from gnn_pl.preprocessing.scaling import CountScaling, StandardScaling, signed_log
from gnn_pl.tables.cells import Cells

MOST_WORDS = 10_000
log = logging.getLogger(__name__)


@dataclass(eq=False)
class Words(Column):
    """TF-IDF of the words that are in the most training rows, in any script.

    Args:
        blank_share: The share of honest new rows that have none of them.
    """

    kind = "text"
    is_sparse = has_parts = True

    words: list[str]
    rarity: Tensor
    blank_share: float = 0.02

    @staticmethod
    def parse(cells: Cells, name: str) -> Counted:
        return count_words(cells.text(name).fill_null("").to_pylist())

    @classmethod
    def fit(cls, name: str, values: Counted) -> Self | None:
        if not (words := values.commonest(MOST_WORDS)):
            raise InputError(f'The vocabulary is empty: "{name}" holds no words.')
        x = values.only(words)
        # A row would have no known word if it had to do without those that it alone has.
        shared = x[:, np.bincount(x.indices, minlength=len(words)) > 1]
        blank = (np.count_nonzero(np.diff(shared.indptr) == 0) + 1) / (x.shape[0] + 1)
        return cls(name, words, CountScaling.fit(x).rarity, blank)

    def inputs(self) -> list[str]:
        return [f"{self.name}: {word}" for word in self.words]

    def encode(self, values: Counted) -> sparse.csr_array:
        return as_matrix(CountScaling(self.rarity)(values.only(self.words)))

    def doubts(self, values: Counted) -> Iterator[Doubt]:
        unknown = np.diff(values.only(self.words).indptr) == 0
        yield Doubt("no word that the model knows", unknown & ~values.empty, self.blank_share)
        yield Doubt("no words at all", values.empty, self.blank_share, needs=0.9)


class EnglishWords(Words):
    """Without stop words, as the published text sets are usually read."""

    kind = "English text"

    @staticmethod
    def parse(cells: Cells, name: str) -> Counted:
        return count_english_words(cells.text(name).fill_null("").to_pylist())


@dataclass(eq=False)
class Molecule(Column):
    """RDKit's descriptors and common fragments, from SMILES. A rejected molecule gets the means.

    Args:
        rdkit: The version that the training rows were described with.
        probe: What that version gave each feature, summed over a few molecules.
    """

    kind = "molecules"
    has_parts = True

    features: list[str]
    mean: Tensor
    scale: Tensor
    rdkit: str | None = None
    probe: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        from gnn_pl.preprocessing import molecules

        self.rdkit, self.probe = molecules.VERSION, molecules.probe(self.features)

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

    def doubts(self, values: Counted) -> Iterator[Doubt]:
        from gnn_pl.preprocessing import molecules

        yield Doubt("a molecule that RDKit rejects", values.empty)
        changed = molecules.no_longer_described(self.features)
        if self.probe and self.rdkit != molecules.VERSION:
            same = np.isclose(self.probe, molecules.probe(self.features), rtol=1e-4, atol=1e-6)
            changed += [name for name, kept in zip(self.features, same, strict=True) if not kept]
        if changed := list(dict.fromkeys(changed)):
            versions = (
                f"RDKit {molecules.VERSION} computes otherwise than {self.rdkit or 'training did'}"
            )
            yield Doubt(f"features that {versions} ({some(changed, 5)})", ~values.empty)

    def notes(self, values: Counted) -> dict[str, np.ndarray]:
        return {"molecule_rejected": values.empty}
