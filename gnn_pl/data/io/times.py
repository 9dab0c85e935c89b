"""Reading times of day as people write them: 14:05, 2:05 PM, 14h05 and 14.05.00."""

import re

import numpy as np

from gnn_pl.data.io.cells import Cells
from gnn_pl.data.io.options import NUMERIC_NA_VALUES

_HALF = r"(?: ?(?P<half>[ap])\.?m\.?)?"
_TIMES = [
    re.compile(pattern + _HALF, re.IGNORECASE)
    for pattern in (
        r"(?P<hour>\d{1,3})[:h](?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?(?: Uhr)?",
        r"(?P<hour>[01]?\d|2[0-3])\.(?P<minute>[0-5]\d)\.(?P<second>[0-5]\d)",
        r"(?P<hour>0?\d|1[0-2])(?:\.(?P<minute>[0-5]\d))?(?= ?[ap])",
    )
]
_COULD_BE_DATE = re.compile(r"(0?[1-9]|[12]\d|3[01])\.(0?[1-9]|1[0-2])\.\d\d")


def look_like_times(texts: list[str]) -> np.ndarray:
    """Cells such as 10.03.24 are times only beside others that cannot be dates."""
    fits = np.array([_match(text) is not None for text in texts], bool)
    doubtful = np.array([bool(_COULD_BE_DATE.fullmatch(text)) for text in texts], bool)
    return fits if (fits & ~doubtful).sum() > (doubtful & ~fits).sum() else fits & ~doubtful


def read_times(cells: Cells, name: str) -> np.ndarray:
    """Hours since midnight, with NaN for gaps. A duration may have more than 24."""
    texts, places = cells.distinct(name, NUMERIC_NA_VALUES)
    hours, matches = [], [_match(text) for text in texts]
    known = [(int(m["hour"]), m.groupdict().get("second")) for m in matches if m]
    # Beside 1:02:03, 23:10 and 59:30 are minutes and seconds.
    longest = max((hour for hour, second in known if second), default=np.inf)
    mixed = max((hour for hour, second in known if not second), default=0) > max(longest + 9, 9)
    for place, match in enumerate(matches):
        parts = match.groupdict() if match else {}
        hour, half = int(parts.get("hour", 0)), (parts.get("half") or "").lower()
        if not match or (half and hour > 12) or (mixed and not parts.get("second")):
            why = "which is not a time like the others. Mend it, or add it to data.missing, "
            why += "or the column to data.categorical."
            raise cells.cell_error(name, (places == place).argmax(), why)
        hour = hour % 12 + 12 * (half == "p") if half else hour
        second = float((parts.get("second") or "0").replace(",", "."))
        hours.append(hour + int(parts["minute"] or 0) / 60 + second / 3600)
    return np.array([*hours, np.nan])[places]


def _match(text: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(text) for pattern in _TIMES)), None)
