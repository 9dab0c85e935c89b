"""Molecules as Morgan fingerprints, and how near each is to the nearest of some others."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from gnn_pl.data.preprocessing.count_matrix import CountMatrix
from gnn_pl.formats.rules import CURRENT_RULES, Rules

BITS = 2048


@dataclass(frozen=True, eq=False)
class MoleculeFeatures(CountMatrix):
    """The counts of molecules, with each one's SMILES or mol block."""

    records: np.ndarray
    rules: Rules = CURRENT_RULES  # The rules by which they were described.
    remembered: dict[int, np.ndarray] = field(default_factory=dict)

    def __getitem__(self, index: np.ndarray) -> "MoleculeFeatures":
        return MoleculeFeatures(self.x[index], self.names, self.records[index], self.rules)

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """`(rows, BITS / 8)` of bytes: radius 2, folded as RDKit folds them."""
        places = [i for i, name in enumerate(self.names) if name.startswith("morgan_")]
        bits = np.array([int(self.names[i][7:]) % BITS for i in places], int)
        rows, columns = sparse.csr_array(self.x[:, places]).nonzero()
        packed = np.zeros((self.x.shape[0], BITS // 8), np.uint8)
        np.bitwise_or.at(
            packed, (rows, bits[columns] // 8), (128 >> bits[columns] % 8).astype("u1")
        )
        return packed


def similarities(new: np.ndarray, known: np.ndarray, rank: int = 1) -> np.ndarray:
    """Tanimoto's, of each `new` fingerprint to its nearest `known` one, or to its `rank`th."""
    new, known = new.view(np.uint64), np.ascontiguousarray(known.view(np.uint64).T)
    sizes, found = np.bitwise_count(known).sum(0, dtype=np.int32), np.zeros(len(new))
    for row, bits in enumerate(new if known.shape[1] >= rank else ()):
        both = np.bitwise_count(known & bits[:, None]).sum(0, dtype=np.int32)
        either = (sizes + int(np.bitwise_count(bits).sum()) - both).clip(min=1)
        found[row] = np.partition(both / either, -rank)[-rank]
    return found
