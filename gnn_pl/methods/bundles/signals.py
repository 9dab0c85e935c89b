"""Finding signals that correlate with each other and with the target, without using positions.

Signals are `(signals, rows)`, each centred and of length 1, so that a product is a correlation.
"""

import numpy as np
from scipy import sparse, stats

from gnn_pl.data.rows import Rows

_FALSE_POSITIVE_RATE = 1e-3  # The probability that any input of pure noise counts as relevant.
_MAX_CANDIDATES, _ROUNDS = 4096, 8
_FLOOR = 0.1  # The weight of an input that is kept only for correlating with a relevant one.


def standardized(signals: np.ndarray) -> np.ndarray:
    """Centre each signal and scale it to length 1, in place. A constant signal becomes zeros."""
    constant = (signals == signals[:, :1]).all(1)
    signals -= signals.mean(1, keepdims=True)
    lengths = np.sqrt(np.einsum("ij,ij->i", signals, signals))
    signals /= np.where(constant, np.inf, lengths)[:, None].astype(signals.dtype)
    return signals


def input_signals(x: np.ndarray | sparse.csr_array) -> np.ndarray:
    """Convert `(rows, inputs)` to signals."""
    x = x if isinstance(x, np.ndarray) else x.toarray()
    signals = np.empty(x.shape[::-1], np.float32)
    for low in range(0, len(signals), 256):  # In float64, or a large offset would hide the rest.
        signals[low : low + 256] = standardized(x[:, low : low + 256].T.astype(float, order="C"))
    return signals


def importance(signals: np.ndarray, targets: np.ndarray | None) -> np.ndarray:
    """Weigh each input's relevance, from 0 for an input that no field should read, to 1.

    An input is kept if it or its square correlates significantly with the target, or if it
    correlates with such an input. If none does, or without `targets`, all that vary are kept.
    """
    varies = signals.any(1)
    everything = np.asarray(varies if varies.any() else ~varies, np.float32)
    if targets is None:
        return everything
    rows = len(targets)
    explained = np.square(signals @ targets).sum(1)
    for low in range(0, len(signals), 256):
        part = slice(low, low + 256)
        # Clipped, or one outlier of a rare input would look significant.
        squares = standardized(np.minimum(signals[part] ** 2, np.float32(4 / rows)))
        explained[part] = np.maximum(explained[part], np.square(squares @ targets).sum(1))
    # For an input of noise, this is chi-squared with a degree of freedom for each target.
    evidence, degrees = explained * rows, max(targets.shape[1], 1)
    relevant = evidence > stats.chi2.isf(_FALSE_POSITIVE_RATE / (2 * len(signals)), degrees)
    if not relevant.any():
        return everything
    kept, others = relevant.copy(), np.flatnonzero(~relevant)
    if len(others):
        pairs = len(others) * relevant.sum()
        threshold = stats.norm.isf(_FALSE_POSITIVE_RATE / (2 * pairs)) / rows**0.5
        known = signals[relevant].T
        for chunk in np.array_split(others, -(-len(others) // 512)):
            kept[chunk] = np.abs(signals[chunk] @ known).max(1) > threshold
    # The weight saturates, or the few most relevant inputs would attract all of the fields.
    excess = np.maximum(evidence / degrees - 1, 0)
    return (kept * np.maximum(excess / (excess + 5), _FLOOR)).astype(np.float32)


def target_signals(rows: Rows) -> np.ndarray:
    """Return a centred orthonormal basis of the targets. A missing value takes the mean rank."""
    if rows.task.has_classes:
        y = (rows.y[:, None] == np.unique(rows.y)).astype(float)
    else:
        y = stats.rankdata(rows.y, axis=0, nan_policy="omit")
        y = np.where(np.isnan(y), ((~np.isnan(y)).sum(0) + 1) / 2, y)
    basis, sizes, _ = np.linalg.svd(y - y.mean(0), full_matrices=False)
    return basis[:, sizes > 1e-6 * sizes.max()].astype(np.float32)


def neighbourhoods(
    signals: np.ndarray, weights: np.ndarray, count: int, size: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Choose `count` diverse seed signals, and for each the `size` most correlated signals.

    Returns:
        The members' indices, `(count, size)`, and each neighbourhood's mean as a signal.
    """
    candidates = random.permutation(len(signals))[: max(_MAX_CANDIDATES, count)]
    chosen = signals[candidates]
    seeds = candidates[_medoids(np.abs(chosen @ chosen.T), weights[candidates], count)]
    # Sorting puts similar seeds, and so their fields, close together in memory.
    seeds.sort()
    correlations = signals[seeds] @ signals.T
    scores = np.abs(correlations) * np.sqrt(weights)
    scores[np.arange(count), seeds] = np.inf
    members = np.sort(np.argpartition(scores, -size, axis=1)[:, -size:])
    signs = np.sign(np.take_along_axis(correlations, members, 1))
    means = np.array([sign @ signals[group] for sign, group in zip(signs, members, strict=True)])
    return members, standardized(means)


def _medoids(similarity: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Choose `count` medoids by farthest-first traversal, and refine them by k-medoids."""
    seeds = np.zeros(count, int)
    seeds[0], nearest = (similarity @ weights * weights).argmax(), np.zeros(len(similarity))
    for i in range(1, count):
        nearest = np.maximum(nearest, similarity[seeds[i - 1]])
        nearest[seeds[i - 1]] = np.inf
        seeds[i] = ((1 - nearest) * weights).argmax()
    for _ in range(_ROUNDS):
        clusters = similarity[seeds].argmax(0)
        clusters[seeds] = np.arange(count)
        for i in range(count):
            members = np.flatnonzero(clusters == i)
            centrality = similarity[np.ix_(members, members)] @ weights[members] * weights[members]
            seeds[i] = members[centrality.argmax()]
    return seeds
