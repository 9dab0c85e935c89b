"""Reading dates as people write them: 2024-03-01, 1.3.2024, 3/1/24 and 1 March 2024 14:00."""

import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
from dateutil import parser

from gnn_pl.core.errors import InputError
from gnn_pl.data.io.cells import Cells, is_text
from gnn_pl.data.io.options import NUMERIC_NA_VALUES
from gnn_pl.formats.rules import CURRENT_RULES, Rules

_MONTH = f"({'|'.join(name for names in parser.parserinfo.MONTHS for name in names)})\\.?"
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d{2})($|[ ,T])")
_DATE = re.compile(
    rf"{_YEAR_LAST.pattern}|\d{{4}}[-/.]\d\d?[-/.]\d\d?($|[ T])|\d{{4}}-(0\d|1[012])$"
    rf"|([a-z]+,? )?(\d+\w*\.?[- /]?{_MONTH}|{_MONTH}[- /]\d+\w*),?[- /]?\d{{2,4}}\b",
    re.IGNORECASE,
)
# Months such as "1939, May", "1939-May-03" and "May, 1939".
_WITH_MONTH = re.compile(
    rf"\d{{4}},?[- /]?{_MONTH}($|[- /]\d\d?\b)|{_MONTH}, \d{{4}}$", re.IGNORECASE
)
_SECONDS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_DAY = 86_400
_NAMED_OFFSET = re.compile(r"(?:GMT|UTC|(?<=\d )) ?([-+]\d[\d:]*)(?: \(.*\))?$", re.IGNORECASE)
# Hours from UTC. CST, BST, IST and others are left out: each names several zones.
_ZONES = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "WET": 0}
_ZONES |= {"WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9, "AEST": 10}


class _FixedCentury(parser.parserinfo):
    """Expands two-digit years by a fixed rule. dateutil's rule changes with today's date."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        if year > 99 or century_specified:
            return year
        if 35 <= year < 50:
            raise ValueError("The century is ambiguous.")
        return year + (2000 if year < 35 else 1900)


_PARSER = parser.parser(_FixedCentury())


def look_like_dates(texts: list[str], rules: Rules = CURRENT_RULES) -> np.ndarray:
    """Mark the texts that have the form of a date."""
    forms = (_DATE, _WITH_MONTH) if rules.detects_month_dates else (_DATE,)
    return np.array([any(form.match(text) for form in forms) for text in texts], bool)


def is_date(kind: pa.DataType) -> bool:
    """Tell whether an Arrow type is a date or a timestamp."""
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def read_dates(cells: Cells, name: str) -> np.ndarray:
    """Read days since 1970, with NaN for missing values. A time without a zone is in UTC."""
    column = cells[name]
    if is_date(column.type):
        return _days(column)
    if is_text(column):
        try:
            column[:100].cast(pa.timestamp("us"))  # Arrow is slow to fail on a long column.
            texts, codes = cells.distinct(name, NUMERIC_NA_VALUES)
            return np.r_[_days(pa.array(texts, pa.string())), np.nan][codes]
        except pa.ArrowInvalid:
            pass  # They are not all ISO dates.
    texts, codes = cells.distinct(name, NUMERIC_NA_VALUES)
    day_first, days = _day_first(cells, name, texts), []
    for code, text in enumerate(texts):
        try:
            days.append(_parse(text, day_first, cells.file.rules) / _DAY)
        except (ValueError, OverflowError) as error:
            raise cells.cell_error(
                name,
                (codes == code).argmax(),
                "which is not a date like the others, or needs its century, or its zone's offset.",
                "Fix it, or add it to data.missing, or the column to data.categorical or "
                "data.ignore.",
            ) from error
    return np.array([*days, np.nan])[codes]


def _days(column: pa.Array) -> np.ndarray:
    if not pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us"))
    ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
    return np.asarray(ticks) / _SECONDS[column.type.unit] / _DAY


def _parse(text: str, day_first: bool, rules: Rules) -> float:
    if not (_DATE.match(text) or _WITH_MONTH.match(text)):
        raise ValueError(text)
    numeric = _YEAR_LAST.match(text)
    # dateutil reads GMT+9 as nine hours behind UTC, and EST by the machine's own time zone.
    zones = _zone if rules.reads_time_zones else None
    text = _NAMED_OFFSET.sub(r"\1", text) if rules.reads_time_zones else text
    first = bool(numeric and day_first)
    date = _PARSER.parse(text, default=datetime(1970, 1, 1), dayfirst=first, tzinfos=zones)
    # dateutil swaps the day and month if the date is invalid, but a column has only one order.
    if numeric and date.day != int(numeric[1 if day_first else 3]):
        raise ValueError(text)
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def _zone(name: str | None, offset: int | None) -> int:
    if offset is None and name and name not in _ZONES:
        raise ValueError(name)
    return 3600 * _ZONES.get(name or "", 0) if offset is None else offset


def _day_first(cells: Cells, name: str, texts: list[str]) -> bool:
    file = cells.file
    if cells.options.day_first is not None:
        file.formats[name] = cells.options.day_first
    if name not in file.formats and any(map(_YEAR_LAST.match, texts)):
        if ("order", name) not in file.cache:
            file.cache["order", name] = _detect_day_first(cells, name)
        return bool(file.cache["order", name])
    return bool(file.formats.get(name, True))


def _detect_day_first(cells: Cells, name: str) -> bool:
    """Take the order from the first unambiguous date, or else from the training file."""
    fallback: bool | InputError | None = None
    for block in cells.all_blocks():
        texts, codes = block.distinct(name, NUMERIC_NA_VALUES)
        year_first = cells.file.rules.refuses_ambiguous_years and _may_start_with_year(texts)
        for code, match in enumerate(map(_YEAR_LAST.match, texts)):
            if not match:
                continue
            if (
                (match[2] == "-" or year_first)
                and len(match[4]) == 2
                and name not in cells.training_formats
            ):
                reason = "which could start with the year."
                advice = "Write it in full, or set data.day_first."
                raise block.cell_error(name, (codes == code).argmax(), reason, advice)
            if max(int(match[1]), int(match[3])) > 12:
                return bool(cells.file.formats.setdefault(name, int(match[1]) > 12))
            if fallback is None and match[2] == ".":  # Dots are only written with the day first.
                fallback = True
            elif (
                fallback is None
                and int(match[1]) != int(match[3])
                and name not in cells.training_formats
            ):
                reason = "which could have the day or the month first."
                advice = "Set data.day_first."
                fallback = block.cell_error(name, (codes == code).argmax(), reason, advice)
    if isinstance(fallback, InputError):
        raise fallback
    return fallback or bool(cells.training_formats.get(name, True))


def _may_start_with_year(texts: list[str]) -> bool:
    """Detect dates such as 21/03/30 whose last part varies like a day, and first like a year."""
    parts = [(int(m[1]), int(m[3]), int(m[4])) for m in map(_YEAR_LAST.match, texts) if m]
    first, middle, last = map(set, zip(*parts, strict=True)) if parts else ({0}, {0}, {0})
    is_month = 28 <= max(last) <= 31 and len(last) >= max(2 * len(first), 10)
    return is_month and max(middle) <= 12 and min(first) < 28 and max(first) > 12
