"""Reading CSV, Parquet and workbooks as blocks of cells."""

import csv
import gzip
import logging
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from python_calamine import CalamineError, CalamineWorkbook

from gnn_pl.core.errors import InputError, suggestion
from gnn_pl.tables.cells import Cells, Header, arrow_column
from gnn_pl.tables.header import SAMPLE_ROWS, Row, find_header, find_separator
from gnn_pl.tables.spelling import SEPARATORS, Spelling, folded

MOST_COLUMNS = 100_000
MOST_CELLS = 500_000_000  # For a table that is held whole. It then takes about 15 GB.
_BLOCK_CELLS, _BLOCK_ROWS = 2_000_000, 16_384
PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_TOTAL = re.compile(r"(grand total|totals?|sum):?( ?\(.*\))?")
log = logging.getLogger(__name__)


def read_blocks(
    path: Path | str,
    names: Sequence[str],
    spelling: Spelling,
    choose: Callable[[Header], Iterable[str]] | None = None,
) -> Iterator[Cells]:
    """The file's rows in order, without blank ones or a total. Only a workbook is held whole.

    Args:
        names: Columns that should be there. They tell the header from a title.
        choose: The columns that are needed. Others may be left unread.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if path.suffix.lower() in PARQUET:
        blocks = _parquet(path, choose)
    elif path.suffix.lower() in _WORKBOOKS:
        blocks = _workbook(path, names, spelling.sheet)
    else:
        spelling = _with_separator(path, names, spelling)
        blocks = _delimited(path, names, spelling)
    settled, last = dict[str, Any](), None
    for block in blocks:
        if last:
            yield last
        last = replace(block, spelling=spelling, settled=settled)
    if last is None:
        raise InputError(f"{path} has no rows under a header.")
    yield _without_total(last)


def _without_total(cells: Cells) -> Cells:
    name = next((name for name, column in cells.columns.items() if column[-1].as_py()), None)
    if name and _TOTAL.fullmatch(folded(str(value := cells[name][-1].as_py()))):
        earlier = cells[name][:-1].to_pylist()
        if earlier and value not in earlier:  # Otherwise it is a label like any other.
            log.warning('The last row starts with "%s", so it is left out.', value)
            return cells.head(len(cells) - 1)
    return cells


def read_table(path: Path | str, names: Sequence[str], spelling: Spelling) -> Cells:
    blocks, cells = [], 0
    for block in read_blocks(path, names, spelling):
        blocks.append(block)
        cells += len(block) * len(block.columns)
        _require_room(block.header.source, cells)
    first = blocks[0]
    columns = {name: pa.chunked_array(b.columns[name] for b in blocks) for name in first.columns}
    return replace(first, columns=columns, lines=np.concatenate([b.lines for b in blocks]))


def _require_room(source: str, cells: int) -> None:
    if cells > MOST_CELLS:
        raise InputError(
            f"{source} has over {MOST_CELLS:,} cells, which is the limit for training. Keep fewer "
            "rows or columns."
        )


def _header(cells: Sequence[Any], path: Path) -> Header:
    names = [str(cell).lstrip("\ufeff").strip() or f"Unnamed: {i}" for i, cell in enumerate(cells)]
    if len(names) > MOST_COLUMNS:
        raise InputError(f"{path} has {len(names):,} columns, and the limit is {MOST_COLUMNS:,}.")
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InputError(f'{path} has {count} columns named "{name[:40]}". Rename them.')
    return Header(names, path.name)


def _block_rows(columns: int) -> int:
    return min(_BLOCK_CELLS // max(columns, 1), _BLOCK_ROWS)


def _parquet(path: Path, choose: Callable[[Header], Iterable[str]] | None) -> Iterator[Cells]:
    try:
        with parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            stored = file.schema_arrow.names
            header, done = _header(stored, path), 0
            named = dict(zip(header.names, stored, strict=True))
            if choose:
                named = {name: named[name] for name in choose(header)}
            else:
                _require_room(path.name, file.metadata.num_rows * len(named))
            for batch in file.iter_batches(_block_rows(len(named)), columns=list(named.values())):
                columns = {name: arrow_column(batch[key]) for name, key in named.items()}
                yield Cells(header, columns, done + 1 + np.arange(len(batch)))
                done += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is cut off, or is not a Parquet file. Save it again.") from error


def _workbook(path: Path, names: Sequence[str], sheet: str | None) -> Iterator[Cells]:
    try:
        book = CalamineWorkbook.from_path(path)
        filled = [name for name in book.sheet_names if book.get_sheet_by_name(name).height]
        if sheet is None and len(filled) > 1:
            raise InputError(f"{path} has the sheets {filled}. Choose one with data.sheet.")
        if sheet is not None and str(sheet) not in filled:
            raise InputError(f'{path} has no sheet "{sheet}". {suggestion(str(sheet), filled)}')
        if not filled:
            return
        chosen = book.get_sheet_by_name(filled[0] if sheet is None else str(sheet))
        grid = chosen.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"{path} is cut off, or is not a workbook. Save it again.") from error
    rows = (list(map(_as_typed, row)) for row in grid)
    texts = [(i + 1, row) for i, row in enumerate(rows) if any(str(c).strip() for c in row)]
    if not texts:
        return
    place = find_header([list(map(str, row)) for _, row in texts[:SAMPLE_ROWS]], names)
    header = _header(texts[place][1], path)
    if body := texts[place + 1 :]:
        lines, values = zip(*body, strict=True)
        columns = (
            arrow_column([None if cell == "" else cell for cell in column])
            for column in zip(*values, strict=True)
        )
        yield Cells(header, dict(zip(header.names, columns, strict=True)), np.array(lines))


def _as_typed(cell: Any) -> Any:
    """A workbook has floats for whole numbers, also in labels, and dates for times at midnight."""
    if type(cell) is date:
        return datetime.combine(cell, time())
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _with_separator(path: Path, names: Sequence[str], spelling: Spelling) -> Spelling:
    if spelling.separator:
        return spelling

    def sample(separator: str) -> list[Row]:
        rows = _rows(path, replace(spelling, separator=separator), strict=False)
        return [row for _, row in islice(rows, SAMPLE_ROWS)]

    samples = {separator: sample(separator) for separator in SEPARATORS}
    return replace(spelling, separator=find_separator(samples, names))


def _delimited(path: Path, names: Sequence[str], spelling: Spelling) -> Iterator[Cells]:
    sample = list(islice(_rows(path, spelling, strict=False), SAMPLE_ROWS))
    if not sample:
        return
    place = find_header([row for _, row in sample], names)
    header = _header(_trimmed(sample[place][1]), path)
    width, rows = len(header.names), islice(_rows(path, spelling, strict=True), place + 1, None)
    while True:
        # One flat list: a list for each row would keep the garbage collector busy.
        cells, lines = list[str](), list[int]()
        for line, row in islice(rows, _block_rows(width)):
            if len(row) != width and not len(_trimmed(row)) <= width < len(row):
                raise InputError(
                    f"Row {line} of {path} has {len(row)} cells, and the header has {width}. "
                    f"Mend the row, or check data.separator={spelling.separator}."
                )
            cells += row if len(row) == width else row[:width]
            lines.append(line)
        if not (height := len(lines)):
            return
        flat = pa.array(cells, pa.string()).take(np.arange(len(cells)).reshape(-1, width).T.ravel())
        columns = {name: flat.slice(i * height, height) for i, name in enumerate(header.names)}
        yield Cells(header, columns, np.array(lines))


def _trimmed(row: Row) -> Row:
    return row[: max(i for i, cell in enumerate(row) if cell.strip()) + 1]


def _rows(path: Path, spelling: Spelling, strict: bool) -> Iterator[tuple[int, Row]]:
    """Each row that is not blank, with the line on which it starts."""
    csv.field_size_limit(2**31 - 1)
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    line = 1
    try:
        with opener(path, "rt", encoding=spelling.encoding, newline="") as file:
            reader = csv.reader(
                file,
                delimiter=SEPARATORS[str(spelling.separator)],
                quoting=csv.QUOTE_MINIMAL if spelling.quotes else csv.QUOTE_NONE,
                skipinitialspace=True,
                strict=strict,
            )
            for row in reader:
                if any(map(str.strip, row)):
                    yield line, row
                line = reader.line_num + 1
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {spelling.encoding.removesuffix('-sig')} text. Save it as CSV in "
            "UTF-8, or set data.encoding. Excel on Windows writes cp1252 or utf-16."
        ) from error
    except csv.Error as error:
        raise InputError(
            f"Row {line} of {path} has a stray quotation mark, or is cut off. Mend it, or set "
            "data.quotes=false if no cell is quoted."
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is cut off, or is not a gzip file. Save it again.") from error
