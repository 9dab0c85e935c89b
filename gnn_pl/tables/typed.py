"""Reading the formats whose cells have types: Parquet, workbooks and ARFF."""

from collections.abc import Iterator
from datetime import date, datetime, time
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import dataset, parquet
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
from scipy.io import arff

from gnn_pl.core.errors import InputError, suggestion
from gnn_pl.tables.cells import Cells, arrow_column
from gnn_pl.tables.request import Request, block_rows

Grid = list[tuple[int, list[Any]]]  # Each row that is not blank, with its number.


def parquet_blocks(request: Request) -> Iterator[Cells]:
    """A file, or a folder of parts as Spark writes them."""
    path, done = request.path, 0
    try:
        source = dataset.dataset(
            path, format="parquet", partitioning="hive" if path.is_dir() else None
        )
        header = request.header(stored := source.schema.names)
        named = dict(zip(header.names, stored, strict=True))
        if request.choose:
            named = {name: named[name] for name in request.choose(header)}
        else:
            request.require_room(source.count_rows() * len(named))
        size, keys = block_rows(len(named)), list(named.values())
        if path.is_dir():
            batches = source.to_batches(
                keys, batch_size=size, batch_readahead=1, fragment_readahead=1
            )
        else:  # This holds less than a row group at a time.
            file = parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False)
            batches = file.iter_batches(size, columns=keys)
        for batch in filter(len, batches):
            columns = {name: arrow_column(batch[key]) for name, key in named.items()}
            yield Cells(header, columns, done + 1 + np.arange(len(batch)))
            done += len(batch)
    except PermissionError:
        raise
    except (pa.ArrowException, OSError) as error:
        what = "is a folder, and not one of Parquet files alone. Give a file."
        what = what if path.is_dir() else "is cut off, or is not a Parquet file. Save it again."
        raise InputError(f"{path} {what}") from error


def workbook_grid(request: Request) -> Grid:
    path, sheet = request.path, request.spelling.sheet
    try:
        book = CalamineWorkbook.from_path(path)
        filled = [name for name in book.sheet_names if book.get_sheet_by_name(name).height]
        visible = {s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible}
        shown = [name for name in filled if name in visible] or filled
        if sheet is None and len(shown) > 1:
            raise InputError(f"{path} has the sheets {shown}. Choose one with data.sheet.")
        if sheet is not None and str(sheet) not in filled:
            raise InputError(f'{path} has no sheet "{sheet}". {suggestion(str(sheet), filled)}')
        if not filled:
            return []
        chosen = book.get_sheet_by_name(shown[0] if sheet is None else str(sheet))
        grid = chosen.to_python(skip_empty_area=False)
        merged = chosen.merged_cell_ranges if request.revision > 1 else None
    except CalamineError as error:
        raise InputError(
            f"{path} is cut off, or is not a workbook. Save it again, or name text .txt."
        ) from error
    # A cell that is merged down a column shows its value in each of those rows.
    for (top, left), (bottom, right) in merged or ():
        for row in grid[top + 1 : bottom + 1] if left == right < len(grid[0]) else ():
            row[left] = grid[top][left]
    rows = (list(map(_as_typed, row)) for row in grid)
    return [(i + 1, row) for i, row in enumerate(rows) if any(str(c).strip() for c in row)]


def _as_typed(cell: Any) -> Any:
    """A workbook has floats for whole numbers, also in labels, and dates for times at midnight."""
    if type(cell) is date:
        return datetime.combine(cell, time())
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def arff_blocks(request: Request) -> Iterator[Cells]:
    try:
        with request.path.open(encoding=request.spelling.encoding) as file:
            rows, about = arff.loadarff(file)
    except (arff.ArffError, NotImplementedError, ValueError, IndexError, StopIteration) as error:
        raise InputError(
            f"{request.path} cannot be read as ARFF ({str(error)[:80]}). Only dense rows of "
            "numbers, dates and ASCII categories can. Save it as CSV."
        ) from error
    columns = []
    for name, kind in zip(about.names(), about.types(), strict=True):
        values = rows[name].astype("M8[s]") if kind == "date" else rows[name]
        nominal = kind == "nominal"
        columns.append(
            pa.array(values.astype(str)).dictionary_encode() if nominal else pa.array(values)
        )
    if len(rows):
        header = request.header([name.strip("'\"") for name in about.names()])
        yield Cells(header, dict(zip(header.names, columns, strict=True)), np.arange(len(rows)) + 1)
