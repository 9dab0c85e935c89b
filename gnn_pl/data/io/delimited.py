"""Reading text whose cells are separated by commas, semicolons, tabs, pipes or spaces.

Python's strict `csv` reader defines what a file means. Arrow is several times as fast, but accepts
stray quotation marks, so it reads only blocks that are too simple to be ambiguous.
"""

import csv
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnn_pl.core.errors import InputError
from gnn_pl.data.io.cells import Cells, Header
from gnn_pl.data.io.header import find_separator
from gnn_pl.data.io.options import SEPARATORS
from gnn_pl.data.io.read_request import Numbered, ReadRequest, Sample, trimmed
from gnn_pl.data.io.summary_rows import NOTE

_MAX_ARROW_COLUMNS = 5000  # Beyond this, Arrow's cost per column outweighs its speed.
MAX_LINE_LENGTH = 2**25  # Characters.
_BLOCK_CHARACTERS = 2**25


def with_separator(request: ReadRequest) -> ReadRequest:
    """Return the request with its separator set, detecting it unless the user gave one."""

    def using(separator: str) -> ReadRequest:
        return replace(request, options=replace(request.options, separator=separator))

    if request.options.separator:
        return request
    samples = {name: [row for _, row in _sample(using(name)).rows] for name in SEPARATORS}
    return using(find_separator(samples, request.names))


def all_rows(request: ReadRequest) -> Iterator[Numbered]:
    """Yield every row that is not blank, the header too, with its line number."""
    with opened(request) as file:
        yield from _rows(request, _LineCounter(file))


def delimited_blocks(request: ReadRequest) -> Iterator[Cells]:
    """Yield the rows of data in blocks of text columns."""
    if not (sample := _sample(request)).rows:
        return
    header, first = request.locate(sample)
    with opened(request) as file:
        source = _LineCounter(file)
        # A stray quotation mark in the header can swallow rows, so that is read strictly too.
        list(islice(_rows(request, source), first))
        length = np.mean([sum(map(len, row)) + len(row) for _, row in sample.rows])
        size = min(int(request.block_rows(len(header.names)) * length), _BLOCK_CHARACTERS)
        keep_quoted_empty = len(header.names) == 1 and request.rules.keeps_quoted_empty_rows
        while text := file.read(size) + file.readline():
            end = source.read + _count_lines(text)
            if columns := _read_with_arrow(request, text, end - source.read, header):
                yield Cells(header, columns, np.arange(source.read, end) + 1)
                source.read = end
            else:  # A quoted cell may go on past the block's last line.
                source = _LineCounter(chain(io.StringIO(text, newline=""), file), source.read)
                rows = _rows(request, source, last_line=end, keep_quoted_empty=keep_quoted_empty)
                if block := _block(request, rows, header):
                    yield block


def _count_lines(text: str) -> int:
    lone_returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + lone_returns + (text[-1] not in "\r\n")


@dataclass
class _LineCounter:
    """Iterates over a file's lines, and keeps their count and the last one."""

    lines: Iterable[str]
    read: int = 0
    last: str = ""

    def __iter__(self) -> Iterator[str]:
        for line in self.lines:
            self.read += 1
            self.last = line
            yield line


def _read_with_arrow(
    request: ReadRequest, text: str, lines: int, header: Header
) -> dict[str, Any] | None:
    """Return the columns, or `None` unless each line is a full row with no odd spaces or quotes."""
    separator, quotes = SEPARATORS[str(request.options.separator)], request.options.quotes
    if separator == " " or len(header.names) > _MAX_ARROW_COLUMNS or text[0] == "\ufeff":
        return None
    whole = pa.array([text], pa.large_string())
    if quotes and '"' in text:
        breaks = rf"\r\n\x{ord(separator):02x}"
        cell = rf'("([^"\r\n]|"")*"|[^"{breaks}]*)'
        if not pc.match_substring_regex(whole, rf"\A{cell}([{breaks}]{cell})*\z")[0].as_py():
            return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(whole[0].as_buffer()),
            pyarrow.csv.ReadOptions(column_names=list(header.names), block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char='"' if quotes else False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(header.names, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    padded = " " in text and any(pc.any(pc.starts_with(c, " ")).as_py() for c in table.columns)
    if len(table) != lines or padded or _has_blank_row(table):
        return None
    return dict(zip(header.names, table.columns, strict=True))


def _has_blank_row(table: pa.Table) -> bool:
    blank = np.ones(len(table), bool)
    for column in table.columns:
        blank &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""))
        if not blank.any():
            return False
    return True


def _block(request: ReadRequest, rows: Iterable[Numbered], header: Header) -> Cells | None:
    # One flat list: a list for each row would keep the garbage collector busy.
    cells, lines, width = list[str](), list[int](), len(header.names)
    for line, row in rows:
        if len(row) == 1 < width and NOTE.match(row[0]):
            request.say("Row %d of %s is a note, and is skipped.", line, request.path.name)
            continue
        if len(row) != width and not len(trimmed(row)) <= width < len(row):
            raise InputError(
                f"Row {line} of {request.path} has {len(row)} cells, and the header has {width}. "
                f"Fix the row, or check data.separator={request.options.separator}."
            )
        cells += row if len(row) == width else row[:width]
        lines.append(line)
    if not (height := len(lines)):
        return None
    flat = pa.array(cells, pa.string()).take(np.arange(len(cells)).reshape(-1, width).T.ravel())
    columns = {name: flat.slice(i * height, height) for i, name in enumerate(header.names)}
    return Cells(header, columns, np.array(lines))


def _sample(request: ReadRequest) -> Sample:
    comments: list[bool] = []

    def rows(source: _LineCounter) -> Iterator[Numbered]:
        for line, row in _rows(request, source, strict=False):
            # With spaces as the separator, `_rows` strips the leading #, so check the raw line.
            start = source.last.lstrip() if request.rules.skips_long_preambles else row[0]
            comments.append(request.rules.skips_non_data_rows and "#" in (start[:1], row[0][:1]))
            yield line, row

    with opened(request) as file:
        return request.sample(rows(_LineCounter(file)), lambda: comments[-1])


def _rows(
    request: ReadRequest,
    source: _LineCounter,
    strict: bool = True,
    last_line: float = np.inf,
    keep_quoted_empty: bool = False,
) -> Iterator[Numbered]:
    """Yield each row that is not blank and starts at or before `last_line`, with its number."""
    options, line, lines = request.options, source.read + 1, iter(source)
    if options.separator == "space":
        # NumPy writes its header behind a #.
        lines = (text.replace("\t", " ").strip().removeprefix("# ") + "\n" for text in lines)
    csv.field_size_limit(MAX_LINE_LENGTH)
    reader = csv.reader(
        lines,
        delimiter=SEPARATORS[str(options.separator)],
        quoting=csv.QUOTE_MINIMAL if options.quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    try:
        for row in reader:
            if any(map(str.strip, row)) or (keep_quoted_empty and source.last.strip() == '""'):
                yield line, row
            if (line := source.read + 1) > last_line:
                return
    except csv.Error as error:
        raise InputError(
            f"Row {line} of {request.path} has a stray quotation mark, or is cut off. Fix it, or "
            "set data.quotes=false if no cell is quoted."
        ) from error


class _LimitedLines(io.TextIOWrapper):
    """Raises on an overlong line before it fills the memory."""

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        if len(line := super().readline(MAX_LINE_LENGTH + 1)) > MAX_LINE_LENGTH:
            raise InputError(
                f"{self.name} has a line of over {MAX_LINE_LENGTH:,} characters, the limit. "
                "Check that it is a table, with a line for each row."
            )
        return line


@contextmanager
def opened(request: ReadRequest) -> Iterator[TextIO]:
    """Open the file as text, decompressing gzip. Decoding errors become `InputError`."""
    path, encoding = request.path, request.options.encoding
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with _LimitedLines(opener(path, "rb"), encoding, newline="") as file:
            yield file
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as CSV in UTF-8, or set "
            "data.encoding. Excel on Windows writes cp1252 or utf-16."
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is cut off, or is not a gzip file. Save it again.") from error
