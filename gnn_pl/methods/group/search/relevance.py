"""How much each input says about each output, row by row (the paper's equations 6 and 7).

A row's relevance of input j to output i is max(NPMI(x_j; y_i), 0). It depends on the row only
through the bin of x_j and the value of y_i, so two passes of counting replace any table by row.
"""

from dataclasses import dataclass

import numpy as np
from numba import prange

from gnn_pl.core.tasks.labels import is_binary
from gnn_pl.data.rows import Rows
from gnn_pl.kernels.compiling import parallel_kernel, share_threads
from gnn_pl.methods.group.search.bins import binned_inputs, quantile_bins

_TARGET_BINS, _MOST_POOLS = 8, 64


@dataclass(frozen=True)
class Relevance:
    """Rows' relevance, scaled to unit length and averaged within each class.

    Args:
        means: `(classes, outputs, inputs)`. Without classes, all rows form one. Many classes share
            64 such places, or a search would take time in the square of their number.
        shares: `(classes,)`, the share of the rows in each.
    """

    means: np.ndarray
    shares: np.ndarray

    @property
    def overall(self) -> np.ndarray:
        """`(outputs, inputs)`, the mean over all rows."""
        return np.tensordot(self.shares, self.means, 1)


def measure_relevance(rows: Rows, bins: int) -> Relevance:
    """Takes time linear in the rows. The result's size does not depend on them."""
    share_threads()
    has_classes = rows.task.has_classes
    codes, values = _target_codes(rows)
    outputs, inputs = len(rows.task.outputs), len(rows.inputs)

    # `table[j, target, value, bin]`. For classes the one target is the class, and `table` holds the
    # relevance to its output, and `others` the relevance to that output of rows of other classes.
    tables, squares = [], np.zeros(len(rows))
    for _, binned in binned_inputs(rows, bins):
        counts = _count(binned, codes, np.ones(len(rows)), values, bins)
        in_bin = counts.sum(axis=2, keepdims=True)
        table = _positive_npmi(counts, in_bin)
        others = _positive_npmi(in_bin - counts, in_bin) if has_classes else np.zeros(())
        energy = table**2
        if has_classes:
            energy += (others**2).sum(axis=2, keepdims=True) - others**2
        _add_squares(binned, codes, energy, squares)
        tables.append((table.astype(np.float32), others.astype(np.float32)))

    weights = np.divide(1, np.sqrt(squares), out=np.zeros(len(rows)), where=squares > 1e-24)
    pools = min(outputs, _MOST_POOLS) if has_classes else 1
    sizes = np.bincount(rows.y % pools, minlength=pools) if has_classes else np.array([len(rows)])
    means = np.zeros((len(sizes), outputs, inputs), np.float32)
    for (columns, binned), (table, others) in zip(binned_inputs(rows, bins), tables, strict=True):
        weighted = _count(binned, codes, weights, values, bins)
        own = (weighted * table).sum(axis=3)
        if has_classes:
            pooled = np.stack([weighted[:, 0, pool::pools].sum(1) for pool in range(pools)], 1)
            means[..., columns] = (pooled @ others[:, 0].swapaxes(1, 2)).transpose(1, 2, 0)
            # That took the rows of an output's own class for those of another.
            instead = own - (weighted * others).sum(axis=3)
            means[np.arange(outputs) % pools, range(outputs), columns] += instead[:, 0].T
        else:
            means[0, :, columns] = own.sum(axis=2).T
    means /= np.maximum(sizes, 1)[:, None, None]
    return Relevance(means, (sizes / len(rows)).astype(np.float32))


def _target_codes(rows: Rows) -> tuple[np.ndarray, int]:
    """`(targets, rows)` of value numbers, with -1 where missing, and the number of values."""
    if rows.task.has_classes:
        return rows.y[None].astype(np.int32), len(rows.task.outputs)
    y = rows.y.repeat(len(rows.task.outputs) // rows.y.shape[1], axis=1)
    codes, binary = np.full(y.T.shape, -1, np.int32), is_binary(y)
    for code, target in zip(codes, y.T, strict=True):
        if (known := ~np.isnan(target)).any():
            code[known] = target[known] if binary else quantile_bins(target[known], _TARGET_BINS)
    return codes, 2 if binary else _TARGET_BINS


def _positive_npmi(joint: np.ndarray, in_bin: np.ndarray) -> np.ndarray:
    """From counts `(..., values, bins)` and their totals by bin. Undefined cells give 0."""
    total = in_bin.sum(axis=-1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        pmi = np.log(joint * total / (in_bin * joint.sum(axis=-1, keepdims=True)))
        npmi = pmi / np.log(total / joint)
    return np.where(npmi > 0, npmi, 0)


@parallel_kernel
def _count(
    binned: np.ndarray, codes: np.ndarray, weights: np.ndarray, values: int, bins: int
) -> np.ndarray:
    counts = np.zeros((len(binned), len(codes), values, bins))
    for column in prange(len(binned)):
        for target in range(len(codes)):
            for row in range(len(weights)):
                if codes[target, row] >= 0:
                    counts[column, target, codes[target, row], binned[column, row]] += weights[row]
    return counts


@parallel_kernel
def _add_squares(
    binned: np.ndarray, codes: np.ndarray, energy: np.ndarray, squares: np.ndarray
) -> None:
    chunk = 4096
    for part in prange(-(-len(squares) // chunk)):
        for column in range(len(binned)):
            for target in range(len(codes)):
                for row in range(part * chunk, min((part + 1) * chunk, len(squares))):
                    if codes[target, row] >= 0:
                        squares[row] += energy[
                            column, target, codes[target, row], binned[column, row]
                        ]
