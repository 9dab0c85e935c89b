"""The range of a column's training values, and the detection of values far outside it."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from gnn_pl.core.privacy import rounded, rounded_span
from gnn_pl.data.preprocessing.row_checks import ALL_MISSING, Doubt

FAR = "a value far outside training's range"
WIDTHS = 4  # In widths of the range. Valid values from long tails exceed it by two or three.
_SAMPLE, _MIN_ROWS = 20_000, 100


class Range(NamedTuple):
    """A summary of a column's training values, rounded so that it reveals no row's own value.

    Args:
        low, high: The minimum and maximum, without outliers.
        near_low, near_high: The bounds of nearly all values.
        gap_share: The expected share of missing values in new rows.
        beyond_share: The expected share of values above `high`, or of values below `low`.
        least, most: Tighter bounds for a far value, on a side that has no long tail.
        small, small_share: A thirtieth of the typical magnitude, and the share of smaller values.
    """

    low: float
    high: float
    near_low: float
    near_high: float
    gap_share: float
    beyond_share: float
    least: float = -np.inf
    most: float = np.inf
    small: float = 0
    small_share: float = 1

    @classmethod
    def of(cls, known: np.ndarray, gaps: int, rows: int) -> Self:
        """Summarize the `known` values of a column in which `gaps` of its `rows` are missing."""
        sample, ends = subsample(known), np.array([known.min(), known.max()])
        low, *inner, high = np.quantile(sample, [0.01, 0.1, 0.5, 0.9, 0.99], method="nearest")
        room, reach = 0.1 * (high - low), ends - inner[1]
        # A normal sample ends within three times the distance from its median to its outer decile.
        short = (abs(reach) < 3 * abs(np.array(inner[::2]) - inner[1])) & (len(known) >= _MIN_ROWS)
        least, most = np.where(short, rounded_span(*(ends + reach)), [-np.inf, np.inf])
        least = max(least, 0) if ends[0] >= 0 and len(known) >= _MIN_ROWS else least
        small = rounded(np.quantile(abs(sample), 0.9) / 30, 0)
        shares = (gaps + 1) / (rows + 1), 1 / (rows + 1)
        small_share = (np.count_nonzero(abs(sample) < small) + 1) / (len(sample) + 1)
        spans = *rounded_span(*ends), *rounded_span(low - room, high + room)
        found = *spans, *shares, least, most, small, small_share
        return cls._make(map(float, found))

    def is_typical(self, value: float) -> bool:
        """Tell whether a single value is typical enough to cause no doubt."""
        inside = max(self.low, self.near_low) <= value <= min(self.high, self.near_high)
        return inside and abs(value) >= self.small

    def limits(self, room: float = np.inf) -> tuple[float, float, float]:
        """Return the bounds beyond which a value is far, and one below which any value but 0 is.

        A value is far if it is outside the range by several times its width, or by `room`.
        """
        reach = min(room, WIDTHS * (self.high - self.low))
        least, most = (self.least, self.most) if room == np.inf else (-np.inf, np.inf)
        # 0.12 is far from 12 as a ratio, even if the difference is small.
        tiny = self.low / 10 if 0 < self.high < 100 * self.low else -np.inf
        return max(self.low - reach, least), min(self.high + reach, most), tiny

    def doubts(self, values: np.ndarray, room: float = np.inf) -> Iterator[Doubt]:
        """Yield doubts for values beyond `limits`, and for signs that the whole column differs."""
        out, width = np.maximum(self.low - values, values - self.high), self.high - self.low
        least, most, tiny_value = self.limits(room)
        extreme = (out > min(room, 5 * WIDTHS * width)) | ((values < tiny_value) & (values != 0))
        far = extreme | (values < least) | (values > most)
        yield Doubt(FAR, far, self.beyond_share, certain=bool(extreme.any()))
        off_centre = (values < self.near_low) | (values > self.near_high)
        yield Doubt("values unlike training's, as in other units", off_centre, 0.1, needs=0.5)
        if self.small_share < 0.5:  # Catches 0.12 in place of 12, in a column that starts at 0.
            tiny = abs(values) < self.small
            yield Doubt("far smaller values than training's", tiny, self.small_share, needs=0.9)
        yield Doubt(ALL_MISSING, np.isnan(values), self.gap_share, needs=1)


def subsample(values: np.ndarray) -> np.ndarray:
    """Take at most 20,000 evenly spaced values."""
    return values[:: -(-len(values) // _SAMPLE)]


def inlier_span(known: np.ndarray) -> tuple[float, float] | None:
    """Return the range of the other values, if a few outliers would dominate the deviation.

    Otherwise return `None`. A long tail has no outliers, since no wide interval separates it.

    >>> inlier_span(np.r_[1:100, 999_999]), inlier_span(np.exp(np.arange(20)))
    ((1.0, 99.0), None)
    """
    distinct = np.unique(subsample(known))
    if len(distinct) < 5:
        return None
    low = np.quantile(distinct, 0.1, method="higher")
    high = np.quantile(distinct, 0.9, method="lower")
    room = 10 * (high - low)
    if known.min() >= low - room and known.max() <= high + room:
        return None
    near = (known >= low - room) & (known <= high + room)
    low, high, far = known[near].min(), known[near].max(), known[~near]
    separated = np.maximum(low - far, far - high).min() > 3 * (high - low)
    size = np.abs(known).max()  # Keeps the squares of huge values finite.
    flattened = (known / size).std() > 3 * (known[near] / size).std()
    return (float(low), float(high)) if separated and flattened else None
