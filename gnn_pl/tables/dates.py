"""Reading dates as people write them: 2024-03-01, 1.3.2024, 3/1/24 and 1 March 2024 14:00."""

import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
from dateutil import parser

from gnn_pl.tables.cells import Cells, is_text
from gnn_pl.tables.numbers import NUMERIC_GAPS

_MONTH = f"({'|'.join(name for names in parser.parserinfo.MONTHS for name in names)})\\.?"
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d{2})($|[ ,T])")
_DATE = re.compile(
    rf"{_YEAR_LAST.pattern}|\d{{4}}[-/.]\d\d?[-/.]\d\d?($|[ T])|\d{{4}}-(0\d|1[012])$"
    rf"|([a-z]+,? )?(\d+\w*\.?[- /]?{_MONTH}|{_MONTH}[- /]\d+\w*),?[- /]?\d{{2,4}}\b",
    re.IGNORECASE,
)
_SECONDS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_DAY = 86_400


class _Centuries(parser.parserinfo):
    """dateutil's own choice follows the clock, so a stored model's answers would drift."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        if year > 99 or century_specified:
            return year
        if 35 <= year < 50:
            raise ValueError("The century is in doubt.")
        return year + (2000 if year < 35 else 1900)


_PARSER = parser.parser(_Centuries())


def look_like_dates(texts: list[str]) -> np.ndarray:
    return np.array([bool(_DATE.match(text)) for text in texts], bool)


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def read_dates(cells: Cells, name: str) -> np.ndarray:
    """Days since 1970, with NaN for gaps. A time without a zone is taken as UTC."""
    column = cells[name]
    if is_date(column.type):
        return _days(column)
    if is_text(column):
        try:
            column[:100].cast(pa.timestamp("us"))  # Arrow is slow to fail on a long column.
            return _days(cells.text(name, NUMERIC_GAPS))
        except pa.ArrowInvalid:
            pass  # They are not all ISO dates.
    texts, places = cells.distinct(name, NUMERIC_GAPS)
    day_first, days = _day_first(cells, name, texts, places), []
    for place, text in enumerate(texts):
        try:
            days.append(_parse(text, day_first) / _DAY)
        except (ValueError, OverflowError) as error:
            raise cells.refusal(
                name,
                (places == place).argmax(),
                "which is not a date like the others, or needs its century. Mend it, or add it to "
                "data.missing, or the column to data.categorical or data.ignore.",
            ) from error
    return np.array([*days, np.nan])[places]


def _days(column: pa.Array) -> np.ndarray:
    if not pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us"))
    ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
    return np.asarray(ticks) / _SECONDS[column.type.unit] / _DAY


def _parse(text: str, day_first: bool) -> float:
    if not _DATE.match(text):
        raise ValueError(text)
    numeric = _YEAR_LAST.match(text)
    date = _PARSER.parse(text, default=datetime(1970, 1, 1), dayfirst=bool(numeric and day_first))
    # dateutil swaps the day and the month when it must, where we want one order for the column.
    if numeric and date.day != int(numeric[1 if day_first else 3]):
        raise ValueError(text)
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def _day_first(cells: Cells, name: str, texts: list[str], places: np.ndarray) -> bool:
    if cells.spelling.day_first is not None:
        cells.settled[name] = cells.spelling.day_first
    if name not in cells.settled:
        numeric = {i: match for i, text in enumerate(texts) if (match := _YEAR_LAST.match(text))}
        for place, match in numeric.items():
            if match[2] == "-" and len(match[4]) == 2 and name not in cells.usual:
                why = "which could start with the year. Write it in full, or set data.day_first."
                raise cells.refusal(name, (places == place).argmax(), why)
            if max(int(match[1]), int(match[3])) > 12:
                return bool(cells.settled.setdefault(name, int(match[1]) > 12))
        for place, match in numeric.items():
            if match[2] == ".":  # Dots are only written with the day first.
                return True
            if int(match[1]) != int(match[3]) and name not in cells.usual:
                why = "which could have the day or the month first. Set data.day_first."
                raise cells.refusal(name, (places == place).argmax(), why)
    return bool(cells.settled.get(name, cells.usual.get(name, True)))
