"""Reading a table whose text columns stay on disk, as word counts."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnn_pl.core.errors import InputError
from gnn_pl.data.disk_cache import cached_matrix
from gnn_pl.data.disk_counts import read_counts, write_counts
from gnn_pl.data.io.cells import Cells, FileState, joined
from gnn_pl.data.io.files import read_blocks
from gnn_pl.data.io.read_request import ReadRequest
from gnn_pl.data.io.sampling import with_progress
from gnn_pl.data.preprocessing.count_matrix import MIN_TERM_ROWS, CountMatrix, tokenize

_BLOCK_ROWS = 2048


def table_files(path: Path | str) -> list[Path]:
    """Return the files of a table, of which a Parquet folder has several."""
    path = Path(path).expanduser().absolute()
    return [file for file in (path, *sorted(path.rglob("*"))) if file.is_file()]


def read_without_texts(request: ReadRequest, names: list[str]) -> Cells:
    """Read a table as `read_table` does, but leave every cell of these columns empty."""
    blocks = []
    for block in read_blocks(replace(request, max_block_rows=_BLOCK_ROWS)):
        found = filter(None, map(block.header.get, names))
        empty = dict.fromkeys(found, pa.nulls(len(block), pa.string()))
        # A column may be a slice of a buffer that also holds the texts, so each is copied.
        rows = np.arange(len(block))
        kept = {name: column.take(rows) for name, column in (block.columns | empty).items()}
        blocks.append(replace(block, columns=kept))
    return replace(joined(blocks), file=FileState(request.rules))


def count_text_column(
    request: ReadRequest, name: str, rows: int, cache_dir: Path | None
) -> CountMatrix:
    """Count a column's words as `Words` does, but keep the counts of its `rows` rows on disk."""
    path = request.path.expanduser().absolute()
    request = replace(request, path=path, quiet=True, max_block_rows=_BLOCK_ROWS)

    def texts() -> Iterator[str]:
        for block in with_progress("Counting words", request, rows):
            yield from block.text(name).fill_null("").to_pylist()

    pairs = MIN_TERM_ROWS * request.rules.counts_word_pairs
    entry = cached_matrix(
        cache_dir,
        table_files(path),
        (request, name),
        lambda writer: write_counts(writer, tokenize(texts()), pairs),
    )
    if len(entry[0]) != rows:
        raise InputError(f"{path} changed while it was read. Try again.")
    return read_counts(entry)
