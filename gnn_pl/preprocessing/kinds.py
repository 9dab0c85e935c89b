"""Telling from its cells what kind of column something is."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_pl.preprocessing.columns import COLUMNS, Category, Column, Date, Flag, Number
from gnn_pl.tables.cells import Cells, is_text
from gnn_pl.tables.dates import is_date, look_like_dates
from gnn_pl.tables.numbers import NUMERIC_GAPS, look_like_numbers, plain_numbers
from gnn_pl.tables.spelling import FLAGS, folded, folded_name

_WHO = "patient|subject|participant|donor|sample|customer|user|record|row|subj"
_IDENTIFIER = re.compile(
    rf"(.* )?(id|uuid|guid)|id .*|({_WHO}) ?(id|no|nr|num|number|#|code|name)?"
    r"|pid|mrn|usubjid|index|unnamed: 0|index level \d+"
)
_CODE = re.compile(r"[a-z]*([-_ ]?\d)+")
_MANY = 20
_SAMPLE = 10_000


def kind_of(cells: Cells, name: str) -> type[Column]:
    """Mostly numbers counts as numbers, so that a stray word is an error and not a category."""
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
        known = numbers[~np.isnan(numbers)]
        if is_text(column) and (known == known.round()).all() and _has_codes(cells, name):
            return Category
        return Flag if ((known == 0) | (known == 1)).all() else Number
    texts, places = cells.distinct(name, NUMERIC_GAPS)
    texts = texts[:_SAMPLE]
    counts = np.bincount(places + 1, minlength=len(texts) + 1)[1 : len(texts) + 1]
    if all(folded(text) in FLAGS for text in texts):
        return Flag
    for kind, looks in ((Date, look_like_dates), (Number, look_like_numbers)):
        fits = looks(texts)
        if fits.mean() >= 0.5 or counts[fits].sum() >= counts.sum() / 2:
            return kind
    return Category


def _has_codes(cells: Cells, name: str) -> bool:
    """Leading zeros, as in 007, say that digits are labels. One among many values is a slip."""
    padded = pc.match_substring_regex(cells.text(name).unique().drop_null(), r"^0\d+$")
    return bool((pc.mean(padded).as_py() or 0) >= 0.05)


def named_like_identifier(name: str) -> bool:
    """
    >>> [named_like_identifier(n) for n in ("PatientID", "mol_id", "lipid", "patient age")]
    [True, True, False, False]
    """
    return bool(_IDENTIFIER.fullmatch(folded_name(re.sub(r"([a-z])([A-Z])", r"\1 \2", name))))


def is_identifier(cells: Cells, name: str, kind: type[Column]) -> bool:
    """It is named like one, numbers the rows, or is text that seldom repeats."""
    named = named_like_identifier(name)
    if kind is Number and (numbers := plain_numbers(cells, name)) is not None:
        known = numbers[np.isfinite(numbers)]
        if not len(known) or (known != known.round()).any():
            return False
        if named or not _MANY <= len(known) == np.ptp(known) + 1:
            return named
        return len(np.unique(known)) == len(known)
    if kind is not Category:
        return named and kind is Number
    texts, places = cells.distinct(name)
    rows = int(np.count_nonzero(places >= 0))
    return len(texts) > 2 and (named or len(texts) >= min(max(rows / 2, _MANY), rows))


def could_be_groups(values: np.ndarray) -> bool:
    """Many codes such as P017, which is how patients are named."""
    levels = set(values) - {""}
    return len(levels) >= _MANY and all(map(_CODE.fullmatch, levels))
