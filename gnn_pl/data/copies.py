"""Finding duplicate rows ("copies"), which must stay on one side of every split.

Equal rows are not always copies. In a table of three yes-or-no columns every row has many equals,
and so will every new row. So rows count as copies only if chance would seldom have made them equal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from gnn_pl.data import disk
from gnn_pl.data.preprocessing.count_matrix import FRAGMENT, STEREO, CountMatrix
from gnn_pl.data.preprocessing.molecule_column import MoleculeFeatures

_BY_CHANCE = 0.25  # Equal rows are not copies if chance alone would give this many of them.
# Equal rows are a common case, and not copies, if they exceed both this number and this share of
# all rows. The shares are for equal inputs, and for equal inputs and targets.
_MAX_COPIES, _COMMON_SHARES = 10, (0.02, 0.05)
_MIN_DISTINCT = 10
_SENTENCE = 5  # A text with fewer distinct words is more like a category than like a sentence.
_COLUMNS_WEIGHED = 64


@dataclass
class RowIdentity:
    """Finds which rows are equal, and whether that could be chance.

    Args:
        columns: The rows' inputs. Each is `(rows,)` of numbers or text, a dense or sparse
            `(rows, inputs)`, the `CountMatrix` words of texts, or `MoleculeFeatures` molecules.
        y: The rows' targets.
        never_by_chance: Whether equal inputs are always copies, as images are.
    """

    columns: Sequence[Any]
    y: np.ndarray
    never_by_chance: bool = False

    @cached_property
    def keys(self) -> np.ndarray:
        """`(rows, 2)` of hashes: of the inputs, and of the inputs with the targets.

        If a row has a molecule or a sentence, the first hash covers only that.
        """
        inputs, content = np.zeros((2, len(self.y)), np.uint64)
        for column in self.columns:
            inputs = _mixed(inputs + (hashed := hashes(column)))
            if (identifies := _is_content(column)) is not None:
                content = np.where(identifies, _mixed(content + hashed), content)
        return np.c_[np.where(self._has_content, content, inputs), _mixed(inputs + hashes(self.y))]

    @cached_property
    def distinctive(self) -> np.ndarray:
        """`(rows, 2)`, true where another row with the same key would be a copy."""
        rows, counts = len(self.y), np.column_stack([_counts(keys) for keys in self.keys.T])
        distinct = (1 / counts).sum(0)
        chance = np.zeros(rows)
        if not self.never_by_chance:
            chance = rows * np.exp(sum(map(_log_chance, self.columns)))
        # Targets that follow from the inputs add no evidence.
        of_y = np.exp(_log_chance(self.y)) if distinct[1] > 1.5 * distinct[0] else 1
        unlikely = np.c_[np.where(self._has_content, 0, chance), chance * of_y] < _BY_CHANCE
        common = counts > np.maximum(_MAX_COPIES, rows * np.array(_COMMON_SHARES))
        return np.asarray(unlikely & ~common & (distinct >= _MIN_DISTINCT))

    def copies(self) -> np.ndarray | None:
        """Return `(rows,)`, the index of each row's first copy, or `None` if no row has a copy."""
        rows = np.arange(len(self.y))
        if len(np.unique(self.keys[:, 0])) == len(rows):
            return None
        firsts = rows
        for kind in (1, 0):
            _, first, places = np.unique(self.keys[:, kind], return_index=True, return_inverse=True)
            firsts = np.where(self.distinctive[:, kind], first[places], firsts)
        return None if (firsts == rows).all() else firsts

    def copied_in(self, other: "RowIdentity") -> np.ndarray:
        """Return a mask of the rows here that have a copy in `other`."""
        shared = np.column_stack([np.isin(self.keys[:, k], other.keys[:, k]) for k in (0, 1)])
        return np.asarray((shared & self.distinctive if shared.any() else shared).any(1))

    def copies_among(self, other: "RowIdentity", of: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of `other` that copy a row here for which `of` is true."""
        keys, distinctive = self.keys[of], self.distinctive[of]
        return np.asarray(
            np.any([np.isin(other.keys[:, k], keys[distinctive[:, k], k]) for k in (0, 1)], axis=0)
        )

    @cached_property
    def _has_content(self) -> np.ndarray:
        each = [
            identifies for identifies in map(_is_content, self.columns) if identifies is not None
        ]
        return np.asarray(np.any([np.zeros(len(self.y), bool), *each], axis=0))


def hashes(column: Any) -> np.ndarray:
    """Hash each row's values. Hashes can be compared across files, but not across processes."""
    if isinstance(column, CountMatrix):
        return disk.per_row(column.x, partial(_sparse_hashes, names=_name_hashes(column)))
    if isinstance(column, disk.DiskMatrix):
        return disk.per_row(column, hashes)
    if sparse.issparse(column):
        return _sparse_hashes(column, _mixed(np.arange(column.shape[1], dtype=np.uint64)))
    if not (isinstance(column, np.ndarray) and column.dtype.kind in "fiub"):
        return _hashed(map(str, column))
    if column.ndim == 1:
        return _bits(column)
    return _hashed((row + 0 if column.dtype.kind == "f" else row).tobytes() for row in column)


def _name_hashes(column: CountMatrix) -> np.ndarray:
    """Hash the names, with 0 for descriptors and word pairs, which may differ between copies."""
    if isinstance(column, MoleculeFeatures):
        exact = [bool(FRAGMENT.fullmatch(name)) or name in STEREO for name in column.names]
    else:
        exact = [" " not in name for name in column.names]
    return _hashed(column.names) * np.array(exact, np.uint64)


def _sparse_hashes(x: sparse.csr_array, names: np.ndarray) -> np.ndarray:
    of_entries = _mixed(_bits(x.data) + names[x.indices]) * (names[x.indices] != 0)
    return np.diff(np.r_[np.uint64(0), of_entries.cumsum()][x.indptr])


def _is_content(column: Any) -> np.ndarray | None:
    """Return a mask of the texts or molecules that identify a row by themselves, or `None`."""
    if isinstance(column, MoleculeFeatures):
        return ~column.empty
    if not isinstance(column, CountMatrix):
        return None
    words = np.array([" " not in name for name in column.names], np.float32)
    return disk.per_row(column.x, lambda block: (block != 0) @ words >= _SENTENCE)


def _log_chance(column: Any) -> np.ndarray:
    """Return the log probability of each row's values, if the inputs were independent."""
    column = column.x if isinstance(column, CountMatrix) else column
    if disk.is_sparse(column):
        logs = np.log((disk.column_counts(column) / column.shape[0]).clip(min=1e-300))
        return disk.per_row(column, lambda block: (block != 0) @ logs)
    numeric = isinstance(column, np.ndarray | disk.DiskMatrix) and column.dtype.kind in "fiub"
    if numeric and column.ndim > 1:
        step = -(-column.shape[1] // _COLUMNS_WEIGHED)
        weighed = disk.map_blocks(column, lambda block: block[:, ::step])
        return np.asarray(sum(map(_log_chance, disk.each_column(weighed))))
    counts = _counts(hashes(column))
    chance = counts / len(counts)
    if numeric and len(distinct := np.unique(column[~np.isnan(column)])) > 2 * _MIN_DISTINCT:
        # A number with many digits is unlikely, though its copies make it look frequent.
        finest = np.diff(distinct).min() / np.ptp(np.quantile(distinct, [0.1, 0.9]))
        rare = (counts <= _MAX_COPIES) & ~np.isnan(column)
        chance = np.where(rare, np.minimum(chance, finest), chance)
    return np.asarray(np.log(chance))


def _counts(keys: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(counts[places])


def _hashed(values: Any) -> np.ndarray:
    return np.fromiter(map(hash, values), np.int64).view(np.uint64)


def _bits(numbers: np.ndarray) -> np.ndarray:
    return _mixed((numbers.astype(np.float64) + 0.0).view(np.uint64))


def _mixed(keys: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finaliser, after which every bit depends on all of the others."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(keys ^ (keys >> np.uint64(31)))
