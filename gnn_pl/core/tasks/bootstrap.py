"""Confidence intervals for scores, from resampling the scored rows with replacement."""

from collections.abc import Callable

import numpy as np

Scores = dict[str, float]
PREFIX = "bootstrap/"  # Starts the keys under which the intervals are reported.
_DRAWS, _MAX_VALUES, _MIN_UNITS = 400, 10_000, 200


def bootstrap(
    score: Callable[[np.ndarray], Scores], rows: int, width: int, groups: np.ndarray | None = None
) -> Scores:
    """Compute each score's 95% percentile interval, as `bootstrap/<score>/low` and `.../high`.

    With many rows, each resample takes only some of them (an m-out-of-n bootstrap), and the
    interval is narrowed to match. So the time does not grow with the number of rows.

    Args:
        score: Scores the rows with these indices, which may repeat.
        rows, width: How many rows there are, and how many outputs each has.
        groups: `(rows,)`. Rows with the same value are not independent, and are drawn together.

    >>> values = np.random.default_rng(0).normal(size=400)
    >>> found = bootstrap(lambda rows: {"mean": values[rows].mean()}, 400, 1)
    >>> round(found["bootstrap/mean/high"] - found["bootstrap/mean/low"], 1)
    0.2
    """
    unit_of = np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    order, sizes = np.argsort(unit_of, kind="stable"), np.bincount(unit_of)
    if len(sizes) < 2:
        return {}
    starts, random, full = sizes.cumsum() - sizes, np.random.default_rng(0), score(np.arange(rows))
    count = min(len(sizes), max(_MAX_VALUES * len(sizes) // (rows * width), _MIN_UNITS))
    draws = []
    for _ in range(_DRAWS if width <= 20 else _DRAWS // 4):
        lengths = sizes[units := random.integers(len(sizes), size=count)]
        offsets = np.repeat(starts[units] - (lengths.cumsum() - lengths), lengths)
        draws.append(score(order[offsets + np.arange(lengths.sum())]))
    intervals: Scores = {}
    for name, value in full.items():
        found = np.array([draw.get(name, np.nan) for draw in draws])
        if np.isfinite(found).mean() > 0.5:
            low, middle, high = np.quantile(found[np.isfinite(found)], [0.025, 0.5, 0.975])
            if count < len(sizes):
                low, high = value + (np.array([low, high]) - middle) * (count / len(sizes)) ** 0.5
            intervals |= {f"{PREFIX}{name}/low": float(low), f"{PREFIX}{name}/high": float(high)}
    return intervals
