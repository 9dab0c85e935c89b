"""Morgan fingerprints of molecules, and the similarity of each to its nearest neighbour."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from gnn_pl.data.preprocessing.count_matrix import CountMatrix
from gnn_pl.formats.rules import CURRENT_RULES, Rules

BITS = 2048


@dataclass(frozen=True, eq=False)
class MoleculeFeatures(CountMatrix):
    """The descriptors and fragment counts of molecules, with each one's SMILES or mol block."""

    records: np.ndarray
    rules: Rules = CURRENT_RULES  # The rules by which the features were computed.
    remembered: dict[int, np.ndarray] = field(default_factory=dict)

    def __getitem__(self, index: np.ndarray) -> "MoleculeFeatures":
        return MoleculeFeatures(self.x[index], self.names, self.records[index], self.rules)

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """`(rows, BITS / 8)` of bytes: Morgan fingerprints of radius 2, folded as RDKit does."""
        morgan = [i for i, name in enumerate(self.names) if name.startswith("morgan_")]
        bits = np.array([int(self.names[i][7:]) % BITS for i in morgan], int)
        rows, columns = sparse.csr_array(self.x[:, morgan]).nonzero()
        packed = np.zeros((self.x.shape[0], BITS // 8), np.uint8)
        masks = (128 >> bits[columns] % 8).astype(np.uint8)
        np.bitwise_or.at(packed, (rows, bits[columns] // 8), masks)
        return packed


def similarities(new: np.ndarray, known: np.ndarray, rank: int = 1) -> np.ndarray:
    """Return each `new` fingerprint's Tanimoto similarity to its `rank`th nearest `known` one."""
    new, known = new.view(np.uint64), np.ascontiguousarray(known.view(np.uint64).T)
    sizes, found = np.bitwise_count(known).sum(0, dtype=np.int32), np.zeros(len(new))
    for row, bits in enumerate(new if known.shape[1] >= rank else ()):
        intersection = np.bitwise_count(known & bits[:, None]).sum(0, dtype=np.int32)
        union = (sizes + int(np.bitwise_count(bits).sum()) - intersection).clip(min=1)
        found[row] = np.partition(intersection / union, -rank)[-rank]
    return found
