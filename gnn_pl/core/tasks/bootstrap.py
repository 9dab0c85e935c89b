"""Error bars for scores, from drawing the scored rows again with replacement."""

from collections.abc import Callable

import numpy as np

Scores = dict[str, float]
PREFIX = "bootstrap/"  # Of the keys under which the intervals are reported.
_DRAWS, _MOST_VALUES, _FEWEST_UNITS = 400, 10_000, 200


def bootstrap(
    score: Callable[[np.ndarray], Scores], rows: int, width: int, groups: np.ndarray | None = None
) -> Scores:
    """Give each score's 95% percentile interval, as `bootstrap/<score>/low` and `.../high`.

    Of many rows, each draw takes only some, and its distance from the whole score is scaled down to
    match. So the time does not grow with the rows.

    Args:
        score: Scores the rows with these numbers, which may repeat.
        rows, width: How many rows there are, and how many outputs each has.
        groups: `(rows,)`. Rows with the same value are not independent, and are drawn together.

    >>> values = np.random.default_rng(0).normal(size=400)
    >>> found = bootstrap(lambda rows: {"mean": values[rows].mean()}, 400, 1)
    >>> round(found["bootstrap/mean/high"] - found["bootstrap/mean/low"], 1)
    0.2
    """
    owners = np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners)
    if len(sizes) < 2:
        return {}
    starts, random, whole = sizes.cumsum() - sizes, np.random.default_rng(0), score(np.arange(rows))
    count = min(len(sizes), max(_MOST_VALUES * len(sizes) // (rows * width), _FEWEST_UNITS))
    draws = []
    for _ in range(_DRAWS if width <= 20 else _DRAWS // 4):
        own = sizes[units := random.integers(len(sizes), size=count)]
        places = np.repeat(starts[units] - (own.cumsum() - own), own) + np.arange(own.sum())
        draws.append(score(order[places]))
    intervals: Scores = {}
    for name, value in whole.items():
        found = np.array([draw.get(name, np.nan) for draw in draws])
        if np.isfinite(found).mean() > 0.5:
            low, middle, high = np.quantile(found[np.isfinite(found)], [0.025, 0.5, 0.975])
            if count < len(sizes):
                low, high = value + (np.array([low, high]) - middle) * (count / len(sizes)) ** 0.5
            intervals |= {f"{PREFIX}{name}/low": float(low), f"{PREFIX}{name}/high": float(high)}
    return intervals
