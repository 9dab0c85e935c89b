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

_TARGET_BINS, _MAX_CLASS_GROUPS = 8, 64


@dataclass(frozen=True)
class Relevance:
    """The rows' relevance, scaled to unit length and averaged within each class.

    Args:
        means: `(classes, outputs, inputs)`. A task without classes has one. Over 64 classes are
            merged into 64 groups, or a search's time would grow with the square of their number.
        shares: The share of the rows in each class, `(classes,)`.
    """

    means: np.ndarray
    shares: np.ndarray

    @property
    def overall(self) -> np.ndarray:
        """The mean over all rows, `(outputs, inputs)`."""
        return np.tensordot(self.shares, self.means, 1)


def measure_relevance(rows: Rows, bins: int) -> Relevance:
    """Measure each input's relevance to each output, in time linear in the rows."""
    share_threads()
    has_classes = rows.task.has_classes
    codes, values = _target_codes(rows)
    outputs, inputs = len(rows.task.outputs), len(rows.inputs)

    # Both tables are `[input, target, value, bin]`. For classes, `table` is the relevance to a
    # class's output in that class's rows, and `others` its relevance in the other classes' rows.
    tables, squares = [], np.zeros(len(rows))
    for _, binned in binned_inputs(rows, bins):
        counts = _count(binned, codes, np.ones(len(rows)), values, bins)
        in_bin = counts.sum(axis=2, keepdims=True)
        table = _positive_npmi(counts, in_bin)
        others = _positive_npmi(in_bin - counts, in_bin) if has_classes else np.zeros(())
        squared = table**2
        if has_classes:
            squared += (others**2).sum(axis=2, keepdims=True) - others**2
        _add_squares(binned, codes, squared, squares)
        tables.append((table.astype(np.float32), others.astype(np.float32)))

    weights = np.divide(1, np.sqrt(squares), out=np.zeros(len(rows)), where=squares > 1e-24)
    groups = min(outputs, _MAX_CLASS_GROUPS) if has_classes else 1
    sizes = np.bincount(rows.y % groups, minlength=groups) if has_classes else np.array([len(rows)])
    means = np.zeros((len(sizes), outputs, inputs), np.float32)
    for (columns, binned), (table, others) in zip(binned_inputs(rows, bins), tables, strict=True):
        weighted = _count(binned, codes, weights, values, bins)
        own = (weighted * table).sum(axis=3)
        if has_classes:
            grouped = np.stack([weighted[:, 0, group::groups].sum(1) for group in range(groups)], 1)
            means[..., columns] = (grouped @ others[:, 0].swapaxes(1, 2)).transpose(1, 2, 0)
            # That used `others` for the rows of an output's own class too, so correct those.
            correction = own - (weighted * others).sum(axis=3)
            means[np.arange(outputs) % groups, range(outputs), columns] += correction[:, 0].T
        else:
            means[0, :, columns] = own.sum(axis=2).T
    means /= np.maximum(sizes, 1)[:, None, None]
    return Relevance(means, (sizes / len(rows)).astype(np.float32))


def _target_codes(rows: Rows) -> tuple[np.ndarray, int]:
    """Return discrete targets, `(targets, rows)` with -1 if missing, and the number of values."""
    if rows.task.has_classes:
        return rows.y[None].astype(np.int32), len(rows.task.outputs)
    y = rows.y.repeat(len(rows.task.outputs) // rows.y.shape[1], axis=1)
    codes, binary = np.full(y.T.shape, -1, np.int32), is_binary(y)
    for code, target in zip(codes, y.T, strict=True):
        if (known := ~np.isnan(target)).any():
            code[known] = target[known] if binary else quantile_bins(target[known], _TARGET_BINS)
    return codes, 2 if binary else _TARGET_BINS


def _positive_npmi(joint: np.ndarray, in_bin: np.ndarray) -> np.ndarray:
    """Compute max(NPMI, 0) from counts `(..., values, bins)` and their totals in each bin."""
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
    binned: np.ndarray, codes: np.ndarray, squared: np.ndarray, squares: np.ndarray
) -> None:
    chunk = 4096
    for part in prange(-(-len(squares) // chunk)):
        for column in range(len(binned)):
            for target in range(len(codes)):
                for row in range(part * chunk, min((part + 1) * chunk, len(squares))):
                    code = codes[target, row]
                    if code >= 0:
                        squares[row] += squared[column, target, code, binned[column, row]]
