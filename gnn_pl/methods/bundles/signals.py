"""Which signals go together, and which bear on the target. No signal's place is ever looked at.

Signals are `(signals, rows)`, each centred and of length 1, so that a product is a correlation.
"""

import numpy as np
from scipy import sparse, stats

from gnn_pl.data.rows import Rows

_CHANCE = 1e-3  # That any input of pure noise is taken for a relevant one.
_MOST_CANDIDATES, _ROUNDS = 4096, 8
_FLOOR = 0.1  # Of the weight of an input that tells only through its neighbours.


def standardized(signals: np.ndarray) -> np.ndarray:
    """In place. A constant signal becomes zeros."""
    constant = (signals == signals[:, :1]).all(1)
    signals -= signals.mean(1, keepdims=True)
    lengths = np.sqrt(np.einsum("ij,ij->i", signals, signals))
    signals /= np.where(constant, np.inf, lengths)[:, None].astype(signals.dtype)
    return signals


def input_signals(x: np.ndarray | sparse.csr_array) -> np.ndarray:
    x = x if isinstance(x, np.ndarray) else x.toarray()
    signals = np.empty(x.shape[::-1], np.float32)
    for low in range(0, len(signals), 256):  # In float64, or a large offset would hide the rest.
        signals[low : low + 256] = standardized(x[:, low : low + 256].T.astype(float, order="C"))
    return signals


def worth(signals: np.ndarray, targets: np.ndarray | None) -> np.ndarray:
    """From 0, for an input that no field should read, to 1.

    An input is kept if it, or its square, goes with the target beyond chance, or if it goes with
    an input that does. If none does, as in textures, or without `targets`, all that vary are kept.
    """
    varies = signals.any(1)
    everything = np.asarray(varies if varies.any() else ~varies, np.float32)
    if targets is None:
        return everything
    rows = len(targets)
    explained = np.square(signals @ targets).sum(1)
    for low in range(0, len(signals), 256):
        part = slice(low, low + 256)
        # Clipped, or one far value of a rare input would pass for evidence.
        squares = standardized(np.minimum(signals[part] ** 2, np.float32(4 / rows)))
        explained[part] = np.maximum(explained[part], np.square(squares @ targets).sum(1))
    # For an input of noise, this is chi-squared with a degree of freedom for each target.
    evidence, freedom = explained * rows, max(targets.shape[1], 1)
    relevant = evidence > stats.chi2.isf(_CHANCE / (2 * len(signals)), freedom)
    if not relevant.any():
        return everything
    kept, others = relevant.copy(), np.flatnonzero(~relevant)
    if len(others):
        chance = stats.norm.isf(_CHANCE / (2 * len(others) * relevant.sum())) / rows**0.5
        known = signals[relevant].T
        for part_of in np.array_split(others, -(-len(others) // 512)):
            kept[part_of] = np.abs(signals[part_of] @ known).max(1) > chance
    # It levels off: a clearly relevant input is as welcome as the best, or the sky would get all.
    excess = np.maximum(evidence / freedom - 1, 0)
    return (kept * np.maximum(excess / (excess + 5), _FLOOR)).astype(np.float32)


def target_signals(rows: Rows) -> np.ndarray:
    """`(rows, targets)`, centred and orthonormal. A gap takes the mean."""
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
    """`count` seeds that spread over the signals, each with the `size` that go most with it.

    Returns:
        `(count, size)` of signals' numbers, and each neighbourhood's mean as a signal.
    """
    candidates = random.permutation(len(signals))[: max(_MOST_CANDIDATES, count)]
    chosen = signals[candidates]
    seeds = candidates[_medoids(np.abs(chosen @ chosen.T), weights[candidates], count)]
    # Seeds that are alike then lie together, as do their fields in the cache.
    seeds.sort()
    correlations = signals[seeds] @ signals.T
    scores = np.abs(correlations) * np.sqrt(weights)
    scores[np.arange(count), seeds] = np.inf
    members = np.sort(np.argpartition(scores, -size, axis=1)[:, -size:])
    signs = np.sign(np.take_along_axis(correlations, members, 1))
    means = np.array([sign @ signals[group] for sign, group in zip(signs, members, strict=True)])
    return members, standardized(means)


def _medoids(alike: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Started farthest first, and then each moved to the middle of those that it is nearest to."""
    seeds = np.zeros(count, int)
    seeds[0], nearest = (alike @ weights * weights).argmax(), np.zeros(len(alike))
    for i in range(1, count):
        nearest = np.maximum(nearest, alike[seeds[i - 1]])
        nearest[seeds[i - 1]] = np.inf
        seeds[i] = ((1 - nearest) * weights).argmax()
    for _ in range(_ROUNDS):
        owners = alike[seeds].argmax(0)
        owners[seeds] = np.arange(count)
        for i in range(count):
            own = np.flatnonzero(owners == i)
            seeds[i] = own[(alike[np.ix_(own, own)] @ weights[own] * weights[own]).argmax()]
    return seeds
