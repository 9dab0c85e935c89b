"""What a shared model may hold: nothing that only one row holds, and nothing from test rows.

Whatever is fitted to rows and then stored goes through one of these functions. A name is kept only
if several rows have it. A number that may be one row's own, such as a maximum, is rounded.
"""

import bisect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

MIN_ROWS_PER_NAME = 2  # That a level, a word, a fragment or a class's name must be in.
MIN_ROWS_PER_STATISTIC = 5  # Rows behind a stored mean or count.
_STEPS = 16  # A rounded number's step is at most this share of the size that it is judged by.
_UNNAMED_CLASS = "(rare class {})"


def rounded(values: Any, size: Any, rounding: Callable[[Any], Any] = np.round) -> Any:
    """Round to a power of two between a thirty-second and a sixteenth of `size`.

    Args:
        values, size: Numbers, or arrays that broadcast. Where `size` is 0, the value's own is used.
        rounding: `np.round`, `np.floor` or `np.ceil`.

    >>> float(rounded(103.7, size=85, rounding=np.ceil))
    104.0
    """
    size = np.abs(np.where(size == 0, values, size))
    step = np.ldexp(1.0, np.frexp(size / _STEPS)[1] - 1).clip(min=np.finfo(float).tiny)
    return rounding(values / step) * step


def rounded_span(low: Any, high: Any) -> tuple[Any, Any]:
    """A span that is a little wider, and whose ends keep their signs and their sizes.

    >>> tuple(map(float, rounded_span(18.3, 103.7)))
    (18.0, 104.0)
    """
    half = high / 2 - low / 2  # The whole width may overflow.
    below, above = (2 * np.minimum(half, abs(end)) for end in (low, high))
    return rounded(low, below, np.floor), rounded(high, above, np.ceil)


def rounded_knots(knots: np.ndarray) -> np.ndarray:
    """Round ascending quantiles by their distance from each other. Equal ones stay equal."""
    distinct, places = np.unique(knots, return_inverse=True)
    gaps = np.r_[np.inf, np.diff(distinct), np.inf]
    nearest = np.nan_to_num(np.minimum(gaps[:-1], gaps[1:]), posinf=0)
    return np.asarray(rounded(distinct, 4 * nearest)[places])


def safe_moments(values: np.ndarray, mean: Any, deviation: Any) -> tuple[Any, Any]:
    """The mean and deviation of each column, rounded where only a few rows decide them.

    Args:
        values: `(rows,)` or `(rows, columns)`, without gaps.
    """
    few = np.count_nonzero(values != np.median(values, axis=0), axis=0) < MIN_ROWS_PER_STATISTIC
    deviation = np.where(few, rounded(deviation, 4 * deviation), deviation)
    return np.where(few, rounded(mean, 4 * deviation), mean), deviation


def safe_class_names(names: Sequence[str], rows: np.ndarray) -> tuple[str, ...]:
    """The names, with a stand-in for each that too few rows have. Small numbers tell nothing.

    Args:
        rows: `(classes,)`, how many rows each has outside the test rows.

    >>> safe_class_names(["ill", "see Ms Li's note", "3"], np.array([9, 1, 1]))
    ('ill', '(rare class 2)', '3')
    """
    return tuple(
        name
        if count >= MIN_ROWS_PER_NAME or (name.isdecimal() and len(name) < 4)
        else _UNNAMED_CLASS.format(place + 1)
        for place, (name, count) in enumerate(zip(names, rows, strict=True))
    )


def unnamed_class(names: Sequence[str]) -> int | None:
    """The place of the first class to which `safe_class_names` gave a stand-in, if any."""
    return next((i for i, name in enumerate(names) if name == _UNNAMED_CLASS.format(i + 1)), None)


def pooling_edges(probabilities: np.ndarray) -> np.ndarray:
    """Ascending probabilities, from 0, that cut rows into bins of `MIN_ROWS_PER_STATISTIC`.

    The cuts lie on a fixed grid of log odds, in the widest gaps between rows. They do not depend on
    the rows' targets.

    >>> pooling_edges(np.array([0.1] * 5 + [0.9] * 5 + [0.99])).tolist()
    [0.0, 0.5]
    """
    cells, counts = np.unique(_grid_cells(probabilities, 32), return_counts=True)
    below, cuts, edges = counts.cumsum().tolist(), [0, len(probabilities)], []
    for gap in np.argsort(-np.diff(cells), kind="stable").tolist():
        place = bisect.bisect(cuts, below[gap])
        if min(below[gap] - cuts[place - 1], cuts[place] - below[gap]) >= MIN_ROWS_PER_STATISTIC:
            cuts.insert(place, below[gap])
            edges.append((cells[gap] + cells[gap + 1] + 1) // 2)
    return np.r_[0, 1 / (1 + np.exp(-np.sort(edges) / 32))]


def rounded_down(probabilities: np.ndarray) -> np.ndarray:
    """Each probability as the next lower one on a fixed grid of log odds."""
    return np.asarray(1 / (1 + np.exp(-_grid_cells(probabilities, 8) / 8)))


def _grid_cells(probabilities: np.ndarray, per_unit: int) -> np.ndarray:
    p = probabilities.astype(np.float64).clip(1e-300, 1 - 1e-9)
    return np.asarray(np.floor(np.log(p / (1 - p)) * per_unit))
