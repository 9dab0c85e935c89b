"""Writing tables so that no spreadsheet runs a user's text as a formula."""

import csv
import io
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from gnn_pl.core.errors import InputError
from gnn_pl.core.files import atomic_write
from gnn_pl.core.overwrite_guard import write_output
from gnn_pl.data.io.files import PARQUET

_FORMULA = r"^[\t\r\n]|^\s*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]"
_NUMBER = r"^ *[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)? *$"


def write_table(path: Path | str, blocks: Iterable[pa.Table], command: str | None = None) -> int:
    """Write blocks as CSV, TSV or Parquet, and return the number of rows.

    In CSV and TSV, a formula gets a `'` before it. A `command` may replace only its own earlier
    output. Leave it out inside a run's folder, which the run has already locked.
    """
    path, blocks = Path(path).expanduser(), iter(blocks)
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".tsv", *PARQUET):
        raise InputError(f"The name of the output, {path}, must end in .csv, .tsv or .parquet.")
    with write_output(path, command) if command else atomic_write(path) as file:
        first, rows, separator = next(blocks), 0, "\t" if suffix == ".tsv" else ","
        if suffix in PARQUET:
            with parquet.ParquetWriter(file, first.schema) as writer:
                for block in chain([first], blocks):
                    writer.write_table(block)
                    rows += len(block)
        else:
            _write_csv(file, [_escaped(pa.array(first.column_names))], separator)
            for block in chain([first], blocks):
                _write_csv(file, zip(*map(_escaped, block.columns), strict=True), separator)
                rows += len(block)
    return rows


def _write_csv(file: BinaryIO, rows: Iterable[Any], separator: str) -> None:
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    file.write(text.getvalue().encode())


def _escaped(column: Any) -> list[str | None]:
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:  # Bytes, lists and the like.
        text = pa.array([None if v is None else str(v) for v in column.to_pylist()], pa.string())
    if not pa.types.is_floating(column.type):
        is_formula = pc.and_not(*(pc.match_substring_regex(text, p) for p in (_FORMULA, _NUMBER)))
        text = pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
    return list(text.to_pylist())
