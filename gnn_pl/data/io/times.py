"""Reading times of day as people write them: 14:05, 2:05 PM, 14h05 and 14.05.00."""

import re

import numpy as np

from gnn_pl.data.io.cells import Cells
from gnn_pl.data.io.options import NUMERIC_NA_VALUES

_AM_PM = r"(?: ?(?P<half>[ap])\.?m\.?)?"
_TIMES = [
    re.compile(pattern + _AM_PM, re.IGNORECASE)
    for pattern in (
        r"(?P<hour>\d{1,3})[:h](?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?(?: Uhr)?",
        r"(?P<hour>[01]?\d|2[0-3])\.(?P<minute>[0-5]\d)\.(?P<second>[0-5]\d)",
        r"(?P<hour>0?\d|1[0-2])(?:\.(?P<minute>[0-5]\d))?(?= ?[ap])",
    )
]
_COULD_BE_DATE = re.compile(r"(0?[1-9]|[12]\d|3[01])\.(0?[1-9]|1[0-2])\.\d\d")


def look_like_times(texts: list[str]) -> np.ndarray:
    """Mark the texts that are times. 10.03.24 counts only if others could not be dates."""
    is_time = np.array([_match(text) is not None for text in texts], bool)
    maybe_date = np.array([bool(_COULD_BE_DATE.fullmatch(text)) for text in texts], bool)
    surely_times = is_time & ~maybe_date
    return is_time if surely_times.sum() > (maybe_date & ~is_time).sum() else surely_times


def read_times(cells: Cells, name: str) -> np.ndarray:
    """Read hours since midnight, with NaN for missing values. A duration may exceed 24."""
    texts, codes = cells.distinct(name, NUMERIC_NA_VALUES)
    hours, matches = [], [_match(text) for text in texts]
    parsed = [(int(m["hour"]), m.groupdict().get("second")) for m in matches if m]
    # In a column that also has 1:02:03, the cells 23:10 and 59:30 are minutes and seconds.
    longest = max((hour for hour, second in parsed if second), default=np.inf)
    longest_without_seconds = max((hour for hour, second in parsed if not second), default=0)
    lacks_hours = longest_without_seconds > max(longest + 9, 9)
    for code, match in enumerate(matches):
        parts = match.groupdict() if match else {}
        hour, half = int(parts.get("hour", 0)), (parts.get("half") or "").lower()
        if not match or (half and hour > 12) or (lacks_hours and not parts.get("second")):
            reason = "which is not a time like the others."
            advice = "Fix it, or add it to data.missing, or the column to data.categorical."
            raise cells.cell_error(name, (codes == code).argmax(), reason, advice)
        hour = hour % 12 + 12 * (half == "p") if half else hour
        second = float((parts.get("second") or "0").replace(",", "."))
        hours.append(hour + int(parts["minute"] or 0) / 60 + second / 3600)
    return np.array([*hours, np.nan])[codes]


def _match(text: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(text) for pattern in _TIMES)), None)
