"""Reading any table's file as blocks of cells."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import pyarrow.compute as pc

from gnn_pl.core.errors import InputError
from gnn_pl.data.io.cells import Cells, FileState, arrow_column, is_text, joined
from gnn_pl.data.io.delimited import all_rows, delimited_blocks, with_separator
from gnn_pl.data.io.header import SAMPLE_ROWS, Shape, found
from gnn_pl.data.io.molecule_files import chemical_blocks, chemical_format, is_delimited
from gnn_pl.data.io.numbers import look_like_numbers
from gnn_pl.data.io.read_request import ReadRequest, trimmed
from gnn_pl.data.io.subtotals import without_subtotals
from gnn_pl.data.io.summary_rows import MOST_SUMMARIES, without_summaries
from gnn_pl.data.io.typed_formats import Grid, arff_blocks, parquet_blocks, workbook_grid

PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_UNREAD = [
    ".dta",
    ".sav",
    ".sas7bdat",
    ".rds",
    ".rdata",
    ".feather",
    ".json",
    ".jsonl",
    ".pkl",
    ".h5",
    ".zip",
    ".bz2",
    ".xz",
    ".npz",
    ".npy",
]


def read_blocks(request: ReadRequest) -> Iterator[Cells]:
    """The file's rows in order, without blank ones or closing totals.

    CSV and Parquet are streamed. Where a block leaves a spelling open, the whole file is asked.
    """
    request = _prepared(request)
    again = replace(request, quiet=True)
    known = FileState(request.rules, lambda: _whole_rows(again, FileState(request.rules)))
    return _whole_rows(request, known)


class TooLong(Exception):
    """The table does not fit, by the caller's own measure."""


def read_table(request: ReadRequest, fits: Callable[[int, int], bool] | None = None) -> Cells:
    """All rows, as long as `fits(rows, columns)`."""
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
    if (suffix := request.path.suffix.lower()) in _UNREAD:
        raise InputError(
            f"{request.path} is a {suffix} file, which is not read. Save it as CSV or Parquet."
        )
    typed = suffix in (*PARQUET, *_WORKBOOKS, ".arff") or request.path.is_dir()
    return request if typed or _is_chemical(request) else with_separator(request)


def _is_chemical(request: ReadRequest) -> bool:
    kind = chemical_format(request.path)
    return kind == "sdf" or (
        kind == "smi" and request.options.header is None and not is_delimited(request)
    )


def _whole_rows(request: ReadRequest, known: FileState) -> Iterator[Cells]:
    def blocks(request: ReadRequest) -> Iterator[Cells]:
        return (replace(b, options=request.options, file=known) for b in _blocks(request))

    held: list[Cells] = []  # Enough rows to have all of the closing ones among them.
    for block in blocks(request):
        held.append(block)
        while sum(map(len, held[1:])) > MOST_SUMMARIES:
            yield held.pop(0)
    if not held:
        raise InputError(f"{request.path} has no rows under a header.")
    yield without_summaries(joined(held), lambda: blocks(replace(request, quiet=True)), request)


def _blocks(request: ReadRequest) -> Iterator[Cells]:
    """The rows of data, and any that close the table."""
    if not request.rules.drops_subtotals:
        return _without_headers(request)
    passes = chain([request], repeat(replace(request, quiet=True)))
    return without_subtotals(lambda: _without_headers(next(passes)), request)


def _without_headers(request: ReadRequest) -> Iterator[Cells]:
    """Without the copies of the header that joining files leaves."""
    for block in _stored_blocks(request):
        copies = np.full(len(block), request.rules.skips_non_data_rows and len(block.columns) > 1)
        for name in block.columns:
            if not (copies.any() and is_text(column := block[name])):
                copies[:] = False
                break
            if not name.startswith("Unnamed: "):
                copies &= np.asarray(pc.equal(column, name).fill_null(False))
        if copies.any():
            request.say(
                "Row %d of %s repeats the header, and is skipped.",
                block.lines[copies][0],
                request.path.name,
            )
            block = block.where(~copies)
        if len(block):
            yield block


def _stored_blocks(request: ReadRequest) -> Iterator[Cells]:
    suffix, turned = request.path.suffix.lower(), request.options.transpose
    if _is_chemical(request):
        return chemical_blocks(request)
    if suffix in _WORKBOOKS:
        return _from_grid(request, workbook_grid(request))
    if suffix in (*PARQUET, ".arff") or request.path.is_dir():
        read = arff_blocks if suffix == ".arff" else parquet_blocks
        if not turned:
            return read(request)
        blocks = list(read(replace(request, choose=None)))
        rows = [list(b.columns) for b in blocks[:1]]
        for block in blocks:
            rows += map(list, zip(*(block.strings(name) for name in block.columns), strict=True))
        return _from_grid(request, list(enumerate(rows)))
    return _from_grid(request, _whole_grid(request)) if turned else delimited_blocks(request)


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
        grid, request = (
            _turned(request, grid),
            replace(request, options=replace(request.options, header=1)),
        )
    header, first = request.locate(request.sample((n, list(map(str, row))) for n, row in grid))
    if body := grid[first:]:
        lines, rows = zip(*body, strict=True)
        stored = list(zip(*rows, strict=True))
        # A sheet may have more columns with content than with names.
        used = max(len(header.names), *(len(trimmed(list(map(str, row)))) for row in rows))
        header = request.header([*header.names, *[""] * (used - len(header.names))])
        columns = (arrow_column([None if c == "" else c for c in column]) for column in stored)
        yield Cells(header, dict(zip(header.names, columns, strict=False)), np.array(lines))


def _turned(request: ReadRequest, grid: Grid) -> Grid:
    """Rows for columns. The first column has the names, and the first row may lack its corner."""
    shape = Shape([list(map(str, row)) for _, row in grid[:SAMPLE_ROWS]])
    if shape.top:
        request.say("%d rows above the table in %s are skipped.", shape.top, request.path.name)
    rows = [row for _, row in grid[shape.top :]]
    rows[0] = [""] * (len(rows[0]) == shape.width - 1) + rows[0]
    for (line, _), row in zip(grid[shape.top :], rows, strict=True):
        if len(row) != shape.width:
            raise InputError(
                f"Row {line} of {request.path} has {len(row)} cells, and the others have "
                f"{shape.width}. Mend the row."
            )
    columns = [
        list(column) for column in zip(*rows, strict=True) if any(str(c).strip() for c in column)
    ]
    # A first row of labels that all differ names the samples, whatever its corner says.
    labels = [column[0] for column in columns[1:]]
    naming = len(set(labels)) == len(labels) and not look_like_numbers(list(map(str, labels))).all()
    if naming and not found([str(columns[0][0])], request.names):
        columns[0][0] = "sample"
    return list(enumerate(columns, 1))
