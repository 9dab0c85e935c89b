"""Reading the formats whose cells have types: Parquet, workbooks and ARFF."""

from collections.abc import Iterator
from datetime import date, datetime, time
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from gnn_pl.core.errors import InputError, suggestion
from gnn_pl.data.io.cells import Cells, Header, arrow_column
from gnn_pl.data.io.header import MOST_ABOVE, SAMPLE_ROWS, Shape
from gnn_pl.data.io.read_request import ReadRequest

_VERSIONED = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
Grid = list[tuple[int, list[Any]]]  # Each row that is not blank, with its number.


def parquet_blocks(request: ReadRequest) -> Iterator[Cells]:
    """Yield the blocks of a Parquet file, or of a folder of parts as Spark writes them."""
    from pyarrow import dataset

    path, done = request.path, 0
    try:
        source = _open_folder(request) if path.is_dir() else dataset.dataset(path, format="parquet")
        header = request.header(stored := source.schema.names)
        named = dict(zip(header.names, stored, strict=True))
        if request.choose:
            named = {name: named[name] for name in request.choose(header)}
        else:
            request.require_room(source.count_rows() * len(named))
        size, keys = request.block_rows(len(named)), list(named.values())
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


def _open_folder(request: ReadRequest) -> Any:
    """Open a folder's parts as one data set, with every column that any of them has."""
    from pyarrow import dataset

    path = request.path
    for marker, kind in _VERSIONED.items():
        if (path / marker).is_dir():
            raise InputError(
                f"{path} is {kind} table, whose folder also holds deleted rows. Export its current "
                "version as Parquet."
            )
    source = dataset.dataset(path, format="parquet", partitioning="hive")
    if not request.rules.merges_parquet_schemas:
        return source
    types: dict[str, list[Any]] = {}
    for schema in (source.schema, *(part.physical_schema for part in source.get_fragments())):
        for column in schema:
            types.setdefault(column.name, []).append(column.type)
    for name in types.keys() - set(source.schema.names):
        if similar := Header(source.schema.names, "").get(name):
            raise InputError(
                f'Some parts of {path} have "{similar}", and others "{name}". Use one.'
            )
    merged = pa.schema([(name, _common_type(each)) for name, each in types.items()])
    return dataset.dataset(path, merged, format="parquet", partitioning="hive")


def _common_type(types: list[Any]) -> Any:
    """Return the narrowest type that can hold all of these types, or else text."""
    try:
        schemas = [pa.schema([("column", kind)]) for kind in set(types)]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.large_string()


def workbook_grid(request: ReadRequest) -> Grid:
    """Read the rows of the sheet that was chosen, or else of the only one that fits."""
    path, sheet = request.path, request.options.sheet
    try:
        book = CalamineWorkbook.from_path(path)
        filled = [name for name in book.sheet_names if book.get_sheet_by_name(name).height]
        visible = {s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible}
        shown = [name for name in filled if name in visible] or filled
        if sheet is None and len(shown) > 1 and request.names:
            sheets = {name: book.get_sheet_by_name(name) for name in shown}
            shown = [name for name in shown if _has_columns(sheets[name], request)] or shown
            if len(shown) == 1:
                request.say('Of the sheets in %s, "%s" has the columns.', path.name, shown[0])
        if sheet is None and len(shown) > 1:
            raise InputError(f"{path} has the sheets {shown}. Choose one with data.sheet.")
        if sheet is not None and str(sheet) not in filled:
            raise InputError(f'{path} has no sheet "{sheet}". {suggestion(str(sheet), filled)}')
        if not filled:
            return []
        chosen = book.get_sheet_by_name(shown[0] if sheet is None else str(sheet))
        grid = chosen.to_python(skip_empty_area=False)
        merged = chosen.merged_cell_ranges if request.rules.fills_merged_cells else None
    except CalamineError as error:
        raise InputError(
            f"{path} is cut off, or is not a workbook. Save it again, or name text .txt."
        ) from error
    # A cell that is merged down a column shows its value in each of those rows.
    for (top, left), (bottom, right) in merged or ():
        for row in grid[top + 1 : bottom + 1] if left == right < len(grid[0]) else ():
            row[left] = grid[top][left]
    rows = (list(map(_restore_type, row)) for row in grid)
    return [(i + 1, row) for i, row in enumerate(rows) if any(str(c).strip() for c in row)]


def _has_columns(sheet: Any, request: ReadRequest) -> bool:
    """Tell whether a sheet's header, and not just a note in it, has the requested columns."""
    rows = (list(map(str, row)) for row in sheet.to_python(nrows=MOST_ABOVE + SAMPLE_ROWS))
    sample = request.sample((0, row) for row in rows if any(map(str.strip, row)))
    if len(sample.rows) < 2:
        return False
    shape = Shape([row for _, row in sample.rows])
    header = Header(shape.rows[shape.header(request.names) or shape.top], "")
    return len(header.names) > 1 and all(map(header.get, request.names))


def _restore_type(cell: Any) -> Any:
    """Undo a workbook's storing of integers as floats, and of midnights as plain dates."""
    if type(cell) is date:
        return datetime.combine(cell, time())
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def arff_blocks(request: ReadRequest) -> Iterator[Cells]:
    """Yield the rows of a dense ARFF file as one block."""
    from scipy.io import arff

    try:
        with request.path.open(encoding=request.options.encoding) as file:
            rows, metadata = arff.loadarff(file)
    except (arff.ArffError, NotImplementedError, ValueError, IndexError, StopIteration) as error:
        raise InputError(
            f"{request.path} cannot be read as ARFF ({str(error)[:80]}). Only dense rows of "
            "numbers, dates and ASCII categories can. Save it as CSV."
        ) from error
    columns = []
    for name, kind in zip(metadata.names(), metadata.types(), strict=True):
        values = rows[name].astype("M8[s]") if kind == "date" else rows[name]
        column = pa.array(values.astype(str) if kind == "nominal" else values)
        columns.append(column.dictionary_encode() if kind == "nominal" else column)
    if len(rows):
        header = request.header([name.strip("'\"") for name in metadata.names()])
        yield Cells(header, dict(zip(header.names, columns, strict=True)), np.arange(len(rows)) + 1)
