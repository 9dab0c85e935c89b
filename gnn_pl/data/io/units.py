"""Reading numbers that are written with a unit, such as 84.0 kg or EUR 12."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_pl.data.io.cells import Cells

_SPACE = r"[\s\x{a0}\x{202f}]*"
_CODES = r"USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|Rs\.?"
_NUMBER = r"\p{Sc}?[-+\x{2212}]?\d*(?:[ '.,\x{a0}\x{202f}]?\d)+"
_UNIT = r"[\p{L}°/][\p{L}°/²³·]{0,11}\.?|(?:\p{L}{1,4}/)?[ck]?m[23]|\p{Sc}/\p{L}{1,8}"
_QUANTITY = rf"^(?P<code>{_CODES})?{_SPACE}(?P<number>{_NUMBER}){_SPACE}(?P<unit>{_UNIT})?$"
_ORDINAL = re.compile(r"\d+(st|nd|rd|th)", re.IGNORECASE)
_LETTERED = re.compile(r"\d+[A-Za-z]")
# In a column with one of these suffixes, a bare number is on another scale.
_MULTIPLIERS = {"k", "m", "b", "mn", "mio", "bn", "thousand", "million", "billion", "lakh", "cr"}
_FEW_LEVELS, _MAX_UNITS = 20, 6


def split_units(text: Any) -> tuple[Any, np.ndarray]:
    """Split an Arrow column of text into its numbers, and `(rows,)` of units or empty strings.

    >>> numbers, units = split_units(pa.array(["84.0 KG", "2 years", "7", "none"]))
    >>> numbers.to_pylist(), units.tolist()
    (['84.0', '2', '7', 'none'], ['kg', 'year', '', ''])
    """
    parts = pc.extract_regex(text, _QUANTITY)
    code, number, unit = (pc.struct_field(parts, name) for name in ("code", "number", "unit"))
    written = pc.binary_join_element_wise(code, unit, pa.scalar("", unit.type)).fill_null("")
    distinct = written.unique()
    plain = np.array([_normalize_unit(unit) for unit in distinct.to_pylist()], object)
    return pc.coalesce(number, text), plain[np.asarray(pc.index_in(written, distinct))]


def have_units(texts: list[str], counts: np.ndarray) -> bool:
    """Tell whether most rows are numbers with a unit, from the distinct texts and their counts.

    A few distinct texts must share one unit. Many may mix units, which `without_unit` then refuses.
    """
    units = split_units(pa.array(texts, pa.string()))[1]
    has_unit = (units != "") & np.array([not _ORDINAL.fullmatch(text) for text in texts], bool)
    if counts[has_unit].sum() < counts.sum() / 2:
        return False
    distinct = len(set(units[has_unit]))
    if len(texts) <= _FEW_LEVELS:
        bare = (text for text, has in zip(texts, has_unit, strict=True) if not has)
        return distinct == 1 and all(text == "0" for text in bare)
    are_codes = all(_LETTERED.fullmatch(t) for t, has in zip(texts, has_unit, strict=True) if has)
    return distinct == 1 or (distinct <= _MAX_UNITS and not are_codes)  # Seats are 12A, 12B.


def without_unit(cells: Cells, name: str, text: Any) -> Any:
    """Strip the column's unit from its `text`, and record that unit for the file.

    If the column has no clear unit, the text is returned unchanged, and fails to parse later.

    Raises:
        InputError: If the column mixes units, or its unit differs from the training file's.
    """
    numbers, units = split_units(text)
    if not (has_unit := units != "").any():
        return text
    bare = ~has_unit & np.asarray(pc.not_equal(numbers, "0").fill_null(False))
    if cells.units is not None:
        unit, others = cells.units.get(name), "the training rows were"
    else:
        unit, others = cells.file.units.get(name), "other rows are"
        if unit is None and has_unit.sum() >= bare.sum():
            distinct, counts = np.unique(units[has_unit], return_counts=True)
            unit = cells.file.units[name] = str(distinct[counts.argmax()])
    if unit is None:
        return text
    if (mismatched := (has_unit & (units != unit)) | (bare & (unit in _MULTIPLIERS))).any():
        reason = f'and {others} in "{unit}". Write them all in one unit.'
        advice = "If they are labels, set data.categorical."
        raise cells.cell_error(name, mismatched.argmax(), reason, advice)
    return numbers


def _normalize_unit(unit: str) -> str:
    """Remove letter case and a plural s. The case stays where it matters, as in mW and MW."""
    unit = unit.removesuffix(".")
    if re.fullmatch("[mM](W|Wh|V|J|Pa|Hz)", unit):
        return unit
    return unit.lower().removesuffix("s") if len(unit) > 2 and "/" not in unit else unit.lower()
