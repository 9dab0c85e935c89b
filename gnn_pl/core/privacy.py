"""Keeping individual rows, and all test rows, out of a model that may be shared.

Whatever is fitted to rows and then stored goes through one of these functions. A name is kept only
if several rows have it. A number that may be one row's own, such as a maximum, is rounded.
"""

import bisect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

MIN_ROWS_PER_NAME = 2  # A level, word, fragment or class name is stored only if this many have it.
MIN_ROWS_PER_STATISTIC = 5  # A stored mean or count covers at least this many rows.
_STEPS = 16  # `rounded` uses a step of at most `size` divided by this.
_UNNAMED_CLASS = "(rare class {})"


def rounded(values: Any, size: Any, rounding: Callable[[Any], Any] = np.round) -> Any:
    """Round to multiples of the power of two that lies between `size / 32` and `size / 16`.

    Args:
        values, size: Numbers, or arrays that broadcast. Where `size` is 0, the value replaces it.
        rounding: `np.round`, `np.floor` or `np.ceil`.

    >>> float(rounded(103.7, size=85, rounding=np.ceil))
    104.0
    """
    size = np.abs(np.where(size == 0, values, size))
    step = np.ldexp(1.0, np.frexp(size / _STEPS)[1] - 1).clip(min=np.finfo(float).tiny)
    return rounding(values / step) * step


def rounded_span(low: Any, high: Any) -> tuple[Any, Any]:
    """Round a range outwards. Each end keeps its sign and its order of magnitude.

    >>> tuple(map(float, rounded_span(18.3, 103.7)))
    (18.0, 104.0)
    """
    half = high / 2 - low / 2  # The whole width may overflow.
    below, above = (2 * np.minimum(half, abs(end)) for end in (low, high))
    return rounded(low, below, np.floor), rounded(high, above, np.ceil)


def rounded_knots(knots: np.ndarray) -> np.ndarray:
    """Round ascending quantiles by their distance from each other. Equal ones stay equal."""
    distinct, indices = np.unique(knots, return_inverse=True)
    gaps = np.r_[np.inf, np.diff(distinct), np.inf]
    nearest = np.nan_to_num(np.minimum(gaps[:-1], gaps[1:]), posinf=0)
    return np.asarray(rounded(distinct, 4 * nearest)[indices])


def safe_moments(values: np.ndarray, mean: Any, deviation: Any) -> tuple[Any, Any]:
    """Return each column's mean and standard deviation, rounded if few rows determine them.

    `values` is `(rows,)` or `(rows, columns)`, without missing values.
    """
    few = np.count_nonzero(values != np.median(values, axis=0), axis=0) < MIN_ROWS_PER_STATISTIC
    deviation = np.where(few, rounded(deviation, 4 * deviation), deviation)
    return np.where(few, rounded(mean, 4 * deviation), mean), deviation


def safe_class_names(names: Sequence[str], rows: np.ndarray) -> tuple[str, ...]:
    """Replace each class name that too few rows have with a placeholder, except small numbers.

    `rows` is `(classes,)`, the number of each class's rows outside the test set.

    >>> safe_class_names(["ill", "see Ms Li's note", "3"], np.array([9, 1, 1]))
    ('ill', '(rare class 2)', '3')
    """
    is_number = [name.isdecimal() and len(name) < 4 for name in names]
    kept = (np.asarray(rows) >= MIN_ROWS_PER_NAME) | np.array(is_number, bool)
    return tuple(name if kept[i] else _UNNAMED_CLASS.format(i + 1) for i, name in enumerate(names))


def unnamed_class(names: Sequence[str]) -> int | None:
    """Return the index of the first class that `safe_class_names` gave a placeholder, if any."""
    return next((i for i, name in enumerate(names) if name == _UNNAMED_CLASS.format(i + 1)), None)


def pooling_edges(probabilities: np.ndarray) -> np.ndarray:
    """Return ascending bin edges from 0, with at least `MIN_ROWS_PER_STATISTIC` rows in each bin.

    The cuts lie on a fixed grid of log odds, in the widest gaps between rows. They do not depend on
    the rows' targets.

    >>> pooling_edges(np.array([0.1] * 5 + [0.9] * 5 + [0.99])).tolist()
    [0.0, 0.5]
    """
    cells, counts = np.unique(_grid_cells(probabilities, 32), return_counts=True)
    below, cuts, edges = counts.cumsum().tolist(), [0, len(probabilities)], []
    for gap in np.argsort(-np.diff(cells), kind="stable").tolist():
        index = bisect.bisect(cuts, below[gap])
        if min(below[gap] - cuts[index - 1], cuts[index] - below[gap]) >= MIN_ROWS_PER_STATISTIC:
            cuts.insert(index, below[gap])
            edges.append((cells[gap] + cells[gap + 1] + 1) // 2)
    return np.r_[0, 1 / (1 + np.exp(-np.sort(edges) / 32))]


def rounded_down(probabilities: np.ndarray) -> np.ndarray:
    """Round each probability down to a fixed grid of log odds."""
    return np.asarray(1 / (1 + np.exp(-_grid_cells(probabilities, 8) / 8)))


def _grid_cells(probabilities: np.ndarray, per_unit: int) -> np.ndarray:
    p = probabilities.astype(np.float64).clip(1e-300, 1 - 1e-9)
    return np.asarray(np.floor(np.log(p / (1 - p)) * per_unit))
