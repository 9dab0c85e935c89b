"""Reading a table's file, in any supported format, as blocks of cells."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import pyarrow.compute as pc

from gnn_pl.core.errors import InputError
from gnn_pl.data.io.cells import Cells, FileState, arrow_column, is_text, joined
from gnn_pl.data.io.delimited import all_rows, delimited_blocks, with_separator
from gnn_pl.data.io.header import SAMPLE_ROWS, Shape, count_names
from gnn_pl.data.io.molecule_files import chemical_blocks, is_chemical
from gnn_pl.data.io.numbers import look_like_numbers
from gnn_pl.data.io.read_request import ReadRequest, trimmed
from gnn_pl.data.io.summary_rows import MOST_SUMMARIES, without_subtotals, without_summaries
from gnn_pl.data.io.typed_formats import Grid, arff_blocks, parquet_blocks, workbook_grid

PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_UNSUPPORTED = {".dta", ".sav", ".sas7bdat", ".rds", ".rdata", ".feather", ".json", ".jsonl"}
_UNSUPPORTED |= {".pkl", ".h5", ".zip", ".bz2", ".xz", ".npz", ".npy"}


def read_blocks(request: ReadRequest) -> Iterator[Cells]:
    """Yield the file's rows in blocks, without blank rows, subtotals or closing summaries.

    CSV and Parquet are streamed. If a block's format is ambiguous, the whole file is scanned.
    """
    request = _prepared(request)
    again = replace(request, quiet=True)
    file = FileState(request.rules, lambda: _data_blocks(again, FileState(request.rules)))
    return _data_blocks(request, file)


class TooLong(Exception):
    """The table has more rows than the caller's `fits` function allows."""


def read_table(request: ReadRequest, fits: Callable[[int, int], bool] | None = None) -> Cells:
    """Read all rows into memory. Raise `TooLong` as soon as `fits(rows, columns)` is false."""
    request, blocks, rows = _prepared(request), [], 0
    for block in _blocks(request):
        blocks.append(block)
        rows += len(block)
        if fits and not fits(rows, len(block.columns)):
            raise TooLong
        request.require_room(rows * len(block.columns))
    if not blocks:
        raise InputError(f"{request.path} has no rows under a header.")
    table = replace(joined(blocks), options=request.options, file=FileState(request.rules))
    return without_summaries(table, lambda: [table], request)


def _prepared(request: ReadRequest) -> ReadRequest:
    request = replace(request, path=request.path.expanduser())
    if not request.path.exists():
        raise InputError(f"{request.path} is not a file. Check the path.")
    if (suffix := request.path.suffix.lower()) in _UNSUPPORTED:
        raise InputError(
            f"{request.path} is a {suffix} file, which is not read. Save it as CSV or Parquet."
        )
    typed = suffix in (*PARQUET, *_WORKBOOKS, ".arff") or request.path.is_dir()
    return request if typed or is_chemical(request) else with_separator(request)


def _data_blocks(request: ReadRequest, file: FileState) -> Iterator[Cells]:
    def blocks(request: ReadRequest) -> Iterator[Cells]:
        return (replace(b, options=request.options, file=file) for b in _blocks(request))

    held: list[Cells] = []  # Hold back enough rows to include any closing summaries.
    for block in blocks(request):
        held.append(block)
        while sum(map(len, held[1:])) > MOST_SUMMARIES:
            yield held.pop(0)
    if not held:
        raise InputError(f"{request.path} has no rows under a header.")
    yield without_summaries(joined(held), lambda: blocks(replace(request, quiet=True)), request)


def _blocks(request: ReadRequest) -> Iterator[Cells]:
    """Yield the rows of data, still followed by any closing summary rows."""
    if not request.rules.drops_subtotals:
        return _without_headers(request)
    passes = chain([request], repeat(replace(request, quiet=True)))
    return without_subtotals(lambda: _without_headers(next(passes)), request)


def _without_headers(request: ReadRequest) -> Iterator[Cells]:
    """Yield the blocks without the repeated headers that concatenating files leaves."""
    for block in _raw_blocks(request):
        copies = np.full(len(block), request.rules.skips_non_data_rows and len(block.columns) > 1)
        for name in block.columns:
            if not (copies.any() and is_text(column := block[name])):
                copies[:] = False
                break
            if not name.startswith("Unnamed: "):
                copies &= np.asarray(pc.equal(column, name).fill_null(False))
        if copies.any():
            message = "Row %d of %s repeats the header, and is skipped."
            request.say(message, block.lines[copies][0], request.path.name)
            block = block.where(~copies)
        if len(block):
            yield block


def _raw_blocks(request: ReadRequest) -> Iterator[Cells]:
    suffix, transposed = request.path.suffix.lower(), request.options.transpose
    if is_chemical(request):
        return chemical_blocks(request)
    if suffix in _WORKBOOKS:
        return _from_grid(request, workbook_grid(request))
    if suffix in (*PARQUET, ".arff") or request.path.is_dir():
        read = arff_blocks if suffix == ".arff" else parquet_blocks
        if not transposed:
            return read(request)
        blocks = list(read(replace(request, choose=None)))
        rows = [list(b.columns) for b in blocks[:1]]
        for block in blocks:
            rows += map(list, zip(*(block.strings(name) for name in block.columns), strict=True))
        return _from_grid(request, list(enumerate(rows)))
    return _from_grid(request, _whole_grid(request)) if transposed else delimited_blocks(request)


def _whole_grid(request: ReadRequest) -> Grid:
    grid: Grid = []
    for line, row in all_rows(request):
        grid.append((line, row))
        request.require_room(len(grid) * len(row))
    return grid


def _from_grid(request: ReadRequest, grid: Grid) -> Iterator[Cells]:
    if not grid:
        return
    if request.options.transpose:
        grid = _transposed(request, grid)
        request = replace(request, options=replace(request.options, header=1))
    header, first = request.locate(request.sample((n, list(map(str, row))) for n, row in grid))
    if body := grid[first:]:
        lines, rows = zip(*body, strict=True)
        stored = list(zip(*rows, strict=True))
        # A sheet may have more columns with content than with names.
        used = max(len(header.names), *(len(trimmed(list(map(str, row)))) for row in rows))
        header = request.header([*header.names, *[""] * (used - len(header.names))])
        columns = (arrow_column([None if c == "" else c for c in column]) for column in stored)
        yield Cells(header, dict(zip(header.names, columns, strict=False)), np.array(lines))


def _transposed(request: ReadRequest, grid: Grid) -> Grid:
    """Transpose a grid. Its first column holds the names, and its top left cell may be absent."""
    shape = Shape([list(map(str, row)) for _, row in grid[:SAMPLE_ROWS]])
    if shape.top:
        request.say("%d rows above the table in %s are skipped.", shape.top, request.path.name)
    rows = [row for _, row in grid[shape.top :]]
    rows[0] = [""] * (len(rows[0]) == shape.width - 1) + rows[0]
    for (line, _), row in zip(grid[shape.top :], rows, strict=True):
        if len(row) != shape.width:
            raise InputError(
                f"Row {line} of {request.path} has {len(row)} cells, and the others have "
                f"{shape.width}. Fix the row."
            )
    columns = [list(c) for c in zip(*rows, strict=True) if any(str(cell).strip() for cell in c)]
    # If the first row's labels are all different, they name the samples.
    labels = [column[0] for column in columns[1:]]
    are_numbers = look_like_numbers(list(map(str, labels))).all()
    are_names = len(set(labels)) == len(labels) and not are_numbers
    if are_names and not count_names([str(columns[0][0])], request.names):
        columns[0][0] = "sample"
    return list(enumerate(columns, 1))
