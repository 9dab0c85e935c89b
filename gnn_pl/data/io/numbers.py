"""Reading numbers as people write them: 1.5, 1,5, $1,200.50, 1.200,50 €, 12% and (3)."""

import re
from contextlib import suppress
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_pl.data.io.cells import Cells, chunks, is_text
from gnn_pl.data.io.options import NUMERIC_NA_VALUES, as_list
from gnn_pl.data.io.units import without_unit

_MARKS = {"point": (".", ","), "comma": (",", ".")}  # The decimal mark, and the thousands' mark.
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_CURRENCY = r"[\s\x{a0}]*\p{Sc}[\s\x{a0}]*"
# A point that cannot be the one in 1.234.
_SURE_POINT = re.compile(r"[-+]?(0?\.|\d{4,}\.|\d+\.(\d{0,2}|\d{4,})$)")
_GLANCE = 100


def read_numbers(cells: Cells, name: str) -> np.ndarray:
    """Floats, with NaN for gaps and infinities."""
    values = plain_numbers(cells, name)
    if values is None:
        values = _written_numbers(cells, name)
    values = np.where(np.isfinite(values), values, np.nan)
    for gap in as_list(cells.options.missing):
        with suppress(ValueError):
            values[values == float(gap)] = np.nan
    return values


def read_weights(cells: Cells, name: str | None, needed: np.ndarray) -> np.ndarray | None:
    """The sample weights, which each `needed` row must have, or `None` without such a column."""
    if name is None or not cells.header.get(name):
        return None
    weights = read_numbers(cells, name)
    if (bad := needed & ~(weights >= 0)).any():
        raise cells.cell_error(name, bad.argmax(), "and a weight must be 0 or more. Mend it.")
    return weights


def plain_numbers(cells: Cells, name: str) -> np.ndarray | None:
    """The quick way, for a column that can only be read as Python would read it."""
    if (key := ("plain", name)) not in cells.remembered:
        cells.remembered[key] = _plain_numbers(cells, name)
    return cast(np.ndarray | None, cells.remembered[key])


def _plain_numbers(cells: Cells, name: str) -> np.ndarray | None:
    column, settled = cells[name], cells.file.formats
    if not is_text(column):
        return None if pa.types.is_temporal(column.type) else _cast(column)
    if cells.options.decimal == "comma":
        return None
    if (values := _cast(column := _empty_as_null(column))) is None:
        if _cast(cells.take(slice(_GLANCE)).text(name, NUMERIC_NA_VALUES)) is None:
            return None
        values = _cast(column := cells.text(name, NUMERIC_NA_VALUES))
    if values is None or settled.get(name) == "point":
        return values
    if name not in settled and any(
        _SURE_POINT.match(c or "") for c in column[:_GLANCE].to_pylist()
    ):
        settled[name] = "point"
        return values
    return None if pc.any(pc.match_substring(column, ".")).as_py() else values


def _empty_as_null(column: Any) -> Any:
    parts = []
    for part in chunks(column):
        filled = pc.not_equal(part, "")
        if part.offset or part.null_count or part.type != pa.string():
            parts.append(pc.if_else(filled, part, None))
        else:  # The same text under another mask, which saves copying it.
            buffers = [filled.buffers()[1], *part.buffers()[1:]]
            parts.append(pa.Array.from_buffers(part.type, len(part), buffers))
    return pa.chunked_array(parts, column.type)


def look_like_numbers(texts: list[str]) -> np.ndarray:
    plain = _undecorated(pa.array(texts, pa.string()))
    return _fits(plain, "point") | _fits(plain, "comma")


def _cast(column: Any) -> np.ndarray | None:
    try:
        column[:_GLANCE].cast(pa.float64(), safe=False)  # Arrow is slow to fail on a long column.
        return np.asarray(column.cast(pa.float64(), safe=False))
    except pa.ArrowException:
        return None


def _written_numbers(cells: Cells, name: str) -> np.ndarray:
    text = cells.text(name, NUMERIC_NA_VALUES)
    rules = cells.file.rules
    if rules.reads_units and pc.any(pc.match_substring_regex(text, r"[\pL°]")).as_py():
        text = without_unit(cells, name, text)
    plain = _undecorated(text)
    marks, settled = list(_MARKS), cells.file.formats
    if decided := cells.options.decimal or (settled.get(name) if cells.file.blocks else None):
        marks = [decided]
    fits = {mark: _fits(plain, mark) for mark in marks}
    readings = {mark: _read(plain, mark) for mark in marks if fits[mark].all()}
    if not readings:
        mark = max(marks, key=lambda mark: fits[mark].sum())
        raise cells.cell_error(
            name,
            fits[mark].argmin(),
            f"which is not a number with a decimal {mark}. Mend it, or add it to data.missing. "
            "If the column is not numbers, add it to data.categorical or data.ignore.",
        )
    if len(readings) == 1:
        settled[name] = mark = next(iter(readings))
        between_commas = mark == "comma" and cells.options.separator == "comma" and len(marks) > 1
        may_be_list = between_commas and rules.refuses_ambiguous_numbers
        if may_be_list and "point" in _shown_marks(cells).values():
            why = "though other columns have decimal points. If it is a list, use data.categorical."
            raise cells.cell_error(name, fits["point"].argmin(), why)
    elif (differ := np.nan_to_num(readings["point"] - readings["comma"]) != 0).any():
        settled[name] = mark = settled.get(name) or _mark_of_file(cells, name, int(differ.argmax()))
    else:
        mark = "point"
    percent = np.asarray(pc.ends_with(text, "%").fill_null(False))
    if rules.refuses_ambiguous_numbers:
        _require_one_unit(cells, name, text, percent.any() & ~percent & (abs(readings[mark]) > 1))
    return np.where(percent, readings[mark] / 100, readings[mark])


def _require_one_unit(cells: Cells, name: str, text: Any, bare: np.ndarray) -> None:
    if bare.any():
        raise cells.cell_error(
            name, bare.argmax(), "and other rows have a %. Write them all alike."
        )
    signs = pc.struct_field(pc.extract_regex(text, r"(?P<sign>\p{Sc})"), "sign")
    if len(found := signs.unique().drop_null()) > 1:
        row = pc.index(signs, found[1]).as_py()
        raise cells.cell_error(name, row, f"and other rows are in {found[0]}. Use one currency.")
    if len(found) and cells.file.rules.reads_units:
        sign, key = found[0].as_py(), f"currency of {name}"
        earlier = (cells.units or {}).get(key) or cells.file.units.setdefault(key, sign)
        if sign != earlier:
            rows = "other rows are" if cells.units is None else "the training rows were"
            row = pc.index(signs, found[0]).as_py()
            raise cells.cell_error(name, row, f"and {rows} in {earlier}. Use one currency.")


def _shown_marks(cells: Cells) -> dict[str, str]:
    """The decimal mark of each column of the file that leaves no doubt about it."""
    if "marks" not in cells.file.cache:
        possible: dict[str, set[str]] = {}
        for block in cells.all_blocks():
            for other in (other for other, column in block.columns.items() if is_text(column)):
                if marks := possible.setdefault(other, set(_MARKS)):
                    plain = _undecorated(block.text(other, NUMERIC_NA_VALUES))
                    marks &= {mark for mark in marks if _fits(plain, mark).all()}
        cells.file.cache["marks"] = {k: min(v) for k, v in possible.items() if len(v) == 1}
    return cast(dict[str, str], cells.file.cache["marks"])


def _mark_of_file(cells: Cells, name: str, row: int) -> str:
    """For a column of numbers like 1.234, which either mark could explain."""
    if own := _shown_marks(cells).get(cells.header.find(name)):
        return own  # Another block of this column shows it.
    shown, separator = set(_shown_marks(cells).values()), cells.options.separator
    # Between commas, a cell like "1,2" is as likely to be a list as a number.
    if len(shown) == 1 and not ("comma" in shown and separator == "comma"):
        return str(next(iter(shown)))
    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    hint = (
        "comma"
        if separator == "semicolon"
        else "point"
        if "." in cells[name][row].as_py()
        else None
    )
    usual = cells.training_formats.get(name, "point" if hint == "point" else None)
    if not shown and usual and hint in (usual, None):
        return str(usual)
    why = "whose mark could be for decimals or thousands. Set data.decimal to point or comma."
    raise cells.cell_error(name, row, why)


def _undecorated(text: Any) -> Any:
    text = pc.replace_substring_regex(text, rf"{_CURRENCY}|[\s\x{{a0}}]*%$", "")
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    return pc.replace_substring_regex(text, r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2")


def _fits(text: Any, mark: str) -> np.ndarray:
    decimal, thousands = _MARKS[mark]
    whole = rf"\d+|[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+"
    pattern = rf"^[-+]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(True))


def _read(text: Any, mark: str) -> np.ndarray:
    decimal, thousands = _MARKS[mark]
    text = pc.replace_substring_regex(text, f"[{thousands}{_SPACES}]", "")
    return np.asarray(pc.replace_substring(text, decimal, ".").cast(pa.float64()))
