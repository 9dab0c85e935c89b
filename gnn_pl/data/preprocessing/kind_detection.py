"""Detecting the kind of a column, and whether it is an identifier, from its cells."""

import re
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_pl.data.io.cells import Cells, is_text
from gnn_pl.data.io.dates import is_date, look_like_dates
from gnn_pl.data.io.numbers import look_like_numbers, plain_numbers
from gnn_pl.data.io.options import NUMERIC_NA_VALUES, are_flags, normalize_name
from gnn_pl.data.io.times import look_like_times
from gnn_pl.data.io.units import have_units
from gnn_pl.data.preprocessing.columns import COLUMNS, Category, Column
from gnn_pl.data.preprocessing.numeric_columns import Clock, Date, Flag, Number

_ENTITIES = "patient|subject|participant|donor|sample|customer|user|record|row|subj"
_IDENTIFIER = re.compile(
    rf"(.* )?(id|uuid|guid)|id .*|({_ENTITIES}) ?(id|no|nr|num|number|#|code|name)?"
    r"|pid|mrn|usubjid|index|unnamed: 0|index level \d+"
)
_CODE = re.compile(r"[a-z]*([-_ ]?\d)+")
_MONTH = re.compile(r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b")
_LETTERED = re.compile(r"[^\W\d].*\d.*|\d+[A-Z]\d*")
_ROW_NUMBERS = re.compile(
    r"row ?\.?names|no|nr|#|s\.? ?no|sl\.? ?no|sr\.? ?no|serial( no| number)?|idx"
)
_MANY = 20
_SAMPLE = 10_000


def kind_of(cells: Cells, name: str) -> type[Column]:
    """Detect a column's kind. Mostly numeric counts as numeric, so a stray word is an error."""
    column = cells[name]
    for own in COLUMNS.values():
        if own.recognizes(cells, name):
            return own
    if cells.is_categorical(name) or cells.is_verbatim(name):
        return Category
    if is_date(column.type):
        return Date
    if pa.types.is_boolean(column.type):
        return Flag
    if (numbers := plain_numbers(cells, name)) is not None:
        if _starts_with_fractions(numbers):
            return Number
        known = numbers[~np.isnan(numbers)]
        if is_text(column) and _are_whole(known) and _has_codes(cells, name):
            return Category
        return Flag if ((known == 0) | (known == 1)).all() else Number
    texts, codes = cells.distinct(name, NUMERIC_NA_VALUES)
    texts = texts[:_SAMPLE]
    counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1 : len(texts) + 1]
    rules = cells.file.rules
    if are_flags(texts, rules.pairs_flag_letters):
        return Flag
    detectors: dict[Any, Any] = {Clock: look_like_times} if rules.detects_times_of_day else {}
    detectors |= {Date: partial(look_like_dates, rules=rules), Number: look_like_numbers}
    for kind, detect in detectors.items():
        fits = detect(texts)
        if fits.mean() >= 0.5 or counts[fits].sum() >= counts.sum() / 2:
            if kind is Clock and len(texts) <= _MANY and not fits.all():
                return Category  # Shifts with an "on call", or titres such as 1:80.
            are_codes = kind is Number and rules.detects_numeric_codes and _mixes_codes(texts, fits)
            return Category if are_codes else kind
    return Number if rules.reads_units and have_units(texts, counts) else Category


def _mixes_codes(texts: list[str], numbers: np.ndarray) -> bool:
    """Tell whether the numbers are integers among codes such as AB 5211, and so are codes too."""
    others = [text for text, number in zip(texts, numbers, strict=True) if not number]
    codes = sum(bool(_LETTERED.fullmatch(text)) for text in others)
    whole = all(text.isdecimal() for text, number in zip(texts, numbers, strict=True) if number)
    return whole and codes >= max(3, len(others) / 2)


def _starts_with_fractions(values: np.ndarray) -> bool:
    return bool((values[:100] > np.floor(values[:100])).any())


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())


def _has_codes(cells: Cells, name: str) -> bool:
    """Tell whether at least 5% of the distinct values have leading zeros, as 007 does."""
    padded = pc.match_substring_regex(cells[name], r"^\s*0\d")
    if not pc.any(padded).as_py():
        return False
    padded = pc.match_substring_regex(cells.text(name).unique().drop_null(), r"^0\d+$")
    return bool((pc.mean(padded).as_py() or 0) >= 0.05)


def named_like_identifier(name: str) -> bool:
    """Tell whether a column's name suggests that it identifies rows or subjects.

    >>> [named_like_identifier(n) for n in ("PatientID", "mol_id", "lipid", "patient age")]
    [True, True, False, False]
    """
    return bool(_IDENTIFIER.fullmatch(normalize_name(re.sub(r"([a-z])([A-Z])", r"\1 \2", name))))


def is_identifier(cells: Cells, name: str, kind: type[Column]) -> bool:
    """Tell whether a column is named like an ID, numbers the rows, or is mostly unique text."""
    named = named_like_identifier(name)
    if kind is Number and (numbers := plain_numbers(cells, name)) is not None:
        if _starts_with_fractions(numbers):
            return False
        known = numbers[np.isfinite(numbers)]
        if not len(known) or not _are_whole(known):
            return False
        span, rows = np.ptp(known) + 1, len(known)
        numbering = rows == span
        are_years = 1800 <= known.min() <= known.max() <= 2100
        if cells.file.rules.detects_numeric_codes and not are_years:
            # Measurements this dense would have about ten ties by chance, and row numbers none.
            numbering |= rows**2 > 20 * span
            numbering |= name != "NO" and bool(_ROW_NUMBERS.fullmatch(normalize_name(name)))
        if named or not (numbering and _MANY <= rows <= span):
            return named
        return len(np.unique(known)) == rows
    if kind is not Category:
        return named and kind is Number
    texts, codes = cells.distinct(name)
    rows = int(np.count_nonzero(codes >= 0))
    return len(texts) > 2 and (named or len(texts) >= min(max(rows / 2, _MANY), rows))


def could_be_groups(values: np.ndarray) -> bool:
    """Tell whether the values are many codes such as P017, which often name patients."""
    levels = set(values[:_SAMPLE]) - {""}
    return len(levels) >= _MANY and all(_CODE.fullmatch(v) and not _MONTH.match(v) for v in levels)


def group_labels(cells: Cells, name: str) -> np.ndarray:
    """Return `(rows,)` of text: labels, normalized numbers, or days. A missing value is empty."""
    if (numbers := plain_numbers(cells, name)) is not None:
        return np.array(["" if np.isnan(value) else f"{value:.15g}" for value in numbers], object)
    if kind_of(cells, name) is Date:
        days = np.floor(Date.parse(cells, name))
        texts = np.nan_to_num(days).astype(int).astype("datetime64[D]").astype(str)
        return np.where(np.isnan(days), "", texts).astype(object)
    return np.asarray(cells.labels(name), object)
