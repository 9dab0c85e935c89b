"""Where a column's numbers usually lie, and which lie far from there."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from gnn_pl.core.privacy import rounded, rounded_span
from gnn_pl.data.preprocessing.row_checks import Doubt

FAR = "a value far outside training's range"
WIDTHS = 4  # Honest values from long tails get out by two or three.
_SAMPLE, _ENOUGH = 20_000, 100


class Range(NamedTuple):
    """What training saw of a column, rounded so that it shows no row's own value.

    Args:
        low, high: Its extremes, far values left out.
        near_low, near_high: Nearly all of it lay between these.
        gap_share: The share of honest new rows in which to expect a gap.
        beyond_share: The same for a value above `high`, or one below `low`.
        least, most: Nearer bounds for a far value, on a side that has no long tail.
        small, small_share: A thirtieth of its usual size, and the share that was smaller.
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
        some, ends = subsample(known), np.array([known.min(), known.max()])
        low, *inner, high = np.quantile(some, [0.01, 0.1, 0.5, 0.9, 0.99], method="nearest")
        room, reach = 0.1 * (high - low), ends - inner[1]
        # A normal sample ends within three times the way from its median to its last tenth.
        short = (abs(reach) < 3 * abs(np.array(inner[::2]) - inner[1])) & (len(known) >= _ENOUGH)
        least, most = np.where(short, rounded_span(*(ends + reach)), [-np.inf, np.inf])
        least = max(least, 0) if ends[0] >= 0 and len(known) >= _ENOUGH else least
        small = rounded(np.quantile(abs(some), 0.9) / 30, 0)
        shares = (gaps + 1) / (rows + 1), 1 / (rows + 1)
        small_share = (np.count_nonzero(abs(some) < small) + 1) / (len(some) + 1)
        spans = *rounded_span(*ends), *rounded_span(low - room, high + room)
        found = *spans, *shares, least, most, small, small_share
        return cls._make(map(float, found))

    def holds(self, value: float) -> bool:
        """Whether one value gives no cause for any doubt."""
        inside = max(self.low, self.near_low) <= value <= min(self.high, self.near_high)
        return inside and abs(value) >= self.small

    def limits(self, room: float = np.inf) -> tuple[float, float, float]:
        """Give the bounds beyond which a value is far, and one below which any value but 0 is.

        A value is far if it is out by several times the range's width, or else by `room`.
        """
        reach = min(room, WIDTHS * (self.high - self.low))
        least, most = (self.least, self.most) if room == np.inf else (-np.inf, np.inf)
        # As 0.12 is far from 12, though it is near in distance.
        tiny = self.low / 10 if 0 < self.high < 100 * self.low else -np.inf
        return max(self.low - reach, least), min(self.high + reach, most), tiny

    def doubts(self, values: np.ndarray, room: float = np.inf) -> Iterator[Doubt]:
        """Find the values that are beyond `limits`, and signs that the whole column differs."""
        out, width = np.maximum(self.low - values, values - self.high), self.high - self.low
        least, most, tiny_value = self.limits(room)
        wild = (out > min(room, 5 * WIDTHS * width)) | ((values < tiny_value) & (values != 0))
        far = wild | (values < least) | (values > most)
        yield Doubt(FAR, far, self.beyond_share, certain=bool(wild.any()))
        aside = (values < self.near_low) | (values > self.near_high)
        yield Doubt("values unlike training's, as in other units", aside, 0.1, needs=0.5)
        if self.small_share < 0.5:  # As 0.12 for 12, in a column that starts at 0.
            tiny = abs(values) < self.small
            yield Doubt("far smaller values than training's", tiny, self.small_share, needs=0.9)
        yield Doubt("nothing but gaps", np.isnan(values), self.gap_share, needs=1)


def subsample(values: np.ndarray) -> np.ndarray:
    return values[:: -(-len(values) // _SAMPLE)]


def inlier_span(known: np.ndarray) -> tuple[float, float] | None:
    """The extremes of the other values, if a few lie so far off that they would flatten them.

    A long tail is not that: it has no wide gap before it.

    >>> inlier_span(np.r_[1:100, 999_999]), inlier_span(np.exp(np.arange(20)))
    ((1.0, 99.0), None)
    """
    distinct = np.unique(subsample(known))
    if len(distinct) < 5:
        return None
    low, high = (
        np.quantile(distinct, 0.1, method="higher"),
        np.quantile(distinct, 0.9, method="lower"),
    )
    room = 10 * (high - low)
    if known.min() >= low - room and known.max() <= high + room:
        return None
    near = (known >= low - room) & (known <= high + room)
    low, high, far = known[near].min(), known[near].max(), known[~near]
    apart = np.maximum(low - far, far - high).min() > 3 * (high - low)
    size = np.abs(known).max()  # Keeps the squares of huge values finite.
    flattened = (known / size).std() > 3 * (known[near] / size).std()
    return (float(low), float(high)) if apart and flattened else None
