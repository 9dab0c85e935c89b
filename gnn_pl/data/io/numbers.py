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
# A point that cannot be a thousands separator, as the one in 1.234 can.
_DECIMAL_POINT = re.compile(r"[-+]?(0?\.|\d{4,}\.|\d+\.(\d{0,2}|\d{4,})$)")
_PROBE_ROWS = 100


def read_numbers(cells: Cells, name: str) -> np.ndarray:
    """Read the column as floats, with NaN for missing values and infinities."""
    values = plain_numbers(cells, name)
    if values is None:
        values = _formatted_numbers(cells, name)
    values = np.where(np.isfinite(values), values, np.nan)
    for token in as_list(cells.options.missing):
        with suppress(ValueError):
            values[values == float(token)] = np.nan
    return values


def read_weights(cells: Cells, name: str | None, needed: np.ndarray) -> np.ndarray | None:
    """Read the sample weights, or `None` if there are none. Each `needed` row must have one."""
    if name is None or not cells.header.get(name):
        return None
    weights = read_numbers(cells, name)
    if (bad := needed & ~(weights >= 0)).any():
        raise cells.cell_error(name, bad.argmax(), "and a weight must be 0 or more. Fix it.")
    return weights


def plain_numbers(cells: Cells, name: str) -> np.ndarray | None:
    """Parse a column of plain Python-style numbers quickly. Return `None` for any other."""
    if (key := ("plain", name)) not in cells.remembered:
        cells.remembered[key] = _plain_numbers(cells, name)
    return cast(np.ndarray | None, cells.remembered[key])


def _plain_numbers(cells: Cells, name: str) -> np.ndarray | None:
    column, formats = cells[name], cells.file.formats
    if not is_text(column):
        return None if pa.types.is_temporal(column.type) else _cast(column)
    if cells.options.decimal == "comma":
        return None
    if (values := _cast(column := _empty_as_null(column))) is None:
        if _cast(cells.take(slice(_PROBE_ROWS)).text(name, NUMERIC_NA_VALUES)) is None:
            return None
        values = _cast(column := cells.text(name, NUMERIC_NA_VALUES))
    if values is None or formats.get(name) == "point":
        return values
    first_cells = column[:_PROBE_ROWS].to_pylist() if name not in formats else []
    if any(_DECIMAL_POINT.match(cell or "") for cell in first_cells):
        formats[name] = "point"
        return values
    return None if pc.any(pc.match_substring(column, ".")).as_py() else values


def _empty_as_null(column: Any) -> Any:
    parts = []
    for part in chunks(column):
        filled = pc.not_equal(part, "")
        if part.offset or part.null_count or part.type != pa.string():
            parts.append(pc.if_else(filled, part, None))
        else:  # Reuse the text's buffers with a new validity mask, to avoid a copy.
            buffers = [filled.buffers()[1], *part.buffers()[1:]]
            parts.append(pa.Array.from_buffers(part.type, len(part), buffers))
    return pa.chunked_array(parts, column.type)


def look_like_numbers(texts: list[str]) -> np.ndarray:
    """Mark the texts that are numbers with either decimal mark."""
    plain = _strip_symbols(pa.array(texts, pa.string()))
    return _fits(plain, "point") | _fits(plain, "comma")


def _cast(column: Any) -> np.ndarray | None:
    try:
        # Try a few rows first, since Arrow is slow to fail on a long column.
        column[:_PROBE_ROWS].cast(pa.float64(), safe=False)
        return np.asarray(column.cast(pa.float64(), safe=False))
    except pa.ArrowException:
        return None


def _formatted_numbers(cells: Cells, name: str) -> np.ndarray:
    text = cells.text(name, NUMERIC_NA_VALUES)
    rules = cells.file.rules
    if rules.reads_units and pc.any(pc.match_substring_regex(text, r"[\pL°]")).as_py():
        text = without_unit(cells, name, text)
    plain = _strip_symbols(text)
    marks, formats = list(_MARKS), cells.file.formats
    if decided := cells.options.decimal or (formats.get(name) if cells.file.blocks else None):
        marks = [decided]
    fits = {mark: _fits(plain, mark) for mark in marks}
    readings = {mark: _read(plain, mark) for mark in marks if fits[mark].all()}
    if not readings:
        mark = max(marks, key=lambda mark: fits[mark].sum())
        raise cells.cell_error(
            name,
            fits[mark].argmin(),
            f"which is not a number with a decimal {mark}.",
            "Fix it, or add it to data.missing. If the column is not numbers, add it to "
            "data.categorical or data.ignore.",
        )
    if len(readings) == 1:
        formats[name] = mark = next(iter(readings))
        between_commas = mark == "comma" and cells.options.separator == "comma" and len(marks) > 1
        may_be_list = between_commas and rules.refuses_ambiguous_numbers
        if may_be_list and "point" in _unambiguous_marks(cells).values():
            reason = "though other columns have decimal points."
            advice = "If it is a list, use data.categorical."
            raise cells.cell_error(name, fits["point"].argmin(), reason, advice)
    elif (differ := np.nan_to_num(readings["point"] - readings["comma"]) != 0).any():
        formats[name] = mark = formats.get(name) or _infer_mark(cells, name, int(differ.argmax()))
    else:
        mark = "point"
    percent = np.asarray(pc.ends_with(text, "%").fill_null(False))
    if rules.refuses_ambiguous_numbers:
        _require_one_unit(cells, name, text, percent.any() & ~percent & (abs(readings[mark]) > 1))
    return np.where(percent, readings[mark] / 100, readings[mark])


def _require_one_unit(cells: Cells, name: str, text: Any, bare: np.ndarray) -> None:
    if bare.any():
        reason = "and other rows have a %. Write them all alike."
        raise cells.cell_error(name, bare.argmax(), reason)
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


def _unambiguous_marks(cells: Cells) -> dict[str, str]:
    """Return the decimal mark of each column of the file that only one mark can parse."""
    if "marks" not in cells.file.cache:
        possible: dict[str, set[str]] = {}
        for block in cells.all_blocks():
            for other in (other for other, column in block.columns.items() if is_text(column)):
                if marks := possible.setdefault(other, set(_MARKS)):
                    plain = _strip_symbols(block.text(other, NUMERIC_NA_VALUES))
                    marks &= {mark for mark in marks if _fits(plain, mark).all()}
        cells.file.cache["marks"] = {k: min(v) for k, v in possible.items() if len(v) == 1}
    return cast(dict[str, str], cells.file.cache["marks"])


def _infer_mark(cells: Cells, name: str, row: int) -> str:
    """Choose the decimal mark for numbers such as 1.234, which either mark can parse."""
    if own := _unambiguous_marks(cells).get(cells.header.find(name)):
        return own  # Another block of this column is unambiguous.
    shown, separator = set(_unambiguous_marks(cells).values()), cells.options.separator
    # In a comma-separated file, "1,2" is as likely to be a list as a number.
    if len(shown) == 1 and not ("comma" in shown and separator == "comma"):
        return str(next(iter(shown)))
    hint: str | None = "comma"  # Spreadsheets write semicolons where the comma is the decimal mark.
    if separator != "semicolon":
        hint = "point" if "." in cells[name][row].as_py() else None
    default = cells.training_formats.get(name, "point" if hint == "point" else None)
    if not shown and default and hint in (default, None):
        return str(default)
    reason = "whose mark could be for decimals or thousands."
    raise cells.cell_error(name, row, reason, "Set data.decimal to point or comma.")


def _strip_symbols(text: Any) -> Any:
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
