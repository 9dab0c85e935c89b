"""Reading a table whole or, if it is too long for that, a random sample of its rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from gnn_pl.core.progress import progress_bar
from gnn_pl.core.tasks.classes import MOST_CLASSES
from gnn_pl.data.io.cells import Cells, joined
from gnn_pl.data.io.files import TooLong, read_blocks, read_table
from gnn_pl.data.io.read_request import ReadRequest

WHOLE_CELLS, SAMPLE_ROWS = 25_000_000, 250_000
_KeyedBlocks = list[tuple[Cells, np.ndarray]]  # Each block, with a random key for each row.


def read_sample(request: ReadRequest, max_rows: int | None) -> tuple[Cells, np.ndarray, int | None]:
    """Return the rows, a mask of those drawn at random, and the file's row count if sampled.

    The rows that were not drawn are the first of each target label, so that no class is missed.
    """

    def fits(rows: int, columns: int) -> bool:
        return rows <= (max_rows or max(WHOLE_CELLS // columns, SAMPLE_ROWS))

    request = replace(request, choose=lambda header: header.names)  # Lifts the size limit.
    try:
        return (whole := read_table(request, fits)), np.ones(len(whole), bool), None
    except TooLong:
        pass
    size, random, limit, total = max_rows or SAMPLE_ROWS, np.random.default_rng(0), 1.0, 0
    held: _KeyedBlocks = []
    labels: dict[str, set[str]] = {name: set() for name in request.names}
    # Each row gets a random key, and the lowest keys stay. A label's first row gets its key - 1.
    for block in with_progress("Sampling", replace(request, quiet=True), None):
        keys, total = random.random(len(block)), total + len(block)
        for name, seen in labels.items():
            if len(seen) <= MOST_CLASSES and block.header.get(name):
                texts, codes = block.distinct(name)
                new = (code for code, text in enumerate(texts) if text not in seen)
                for code in islice(new, MOST_CLASSES + 1):
                    seen.add(texts[code])
                    first = (codes == code).argmax()
                    keys[first] = keys[first] % 1 - (len(texts) <= MOST_CLASSES)
        held.append((block.where(keys <= limit), keys[keys <= limit]))
        if sum(len(keys) for _, keys in held) > 1.5 * size:
            held, limit = _keep_lowest_keys(held, size)
    held, limit = _keep_lowest_keys(held, size)
    drawn = np.concatenate([keys % 1 <= limit for _, keys in held])
    return joined([block for block, _ in held]), drawn, total


def with_progress(name: str, request: ReadRequest, rows: int | None) -> Iterator[Cells]:
    """Yield the file's blocks under a progress bar that is titled `name` and expects `rows`."""
    with progress_bar(name, rows, unit="row", delay=3) as bar:
        for block in read_blocks(request):
            yield block
            bar.update(len(block))


def _keep_lowest_keys(held: _KeyedBlocks, size: int) -> tuple[_KeyedBlocks, float]:
    limit = np.sort(np.concatenate([keys % 1 for _, keys in held]))[:size][-1]
    return [(block.where(keys <= limit), keys[keys <= limit]) for block, keys in held], limit
