"""The training rows of a long table beyond `max_rows`, which are encoded and kept on disk."""

import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from gnn_pl.data.batches import Batches
from gnn_pl.data.disk import RecordFile
from gnn_pl.data.rows import Rows

_PIECES, _WINDOW_BYTES = 256, 64_000_000


class OverflowRows:
    """Rows in a temporary file, which cannot outlive the process.

    Args:
        like: Rows with the same inputs and task.
        parts: The rows to write.
        folder: Where to put the file. `None` is the system's temporary folder.
        most_entries: For sparse rows, the most entries that a row can have.

    Attributes:
        piece: The number of rows that are read at a time.
        pieces: The file, whose rows are the pieces.
        piece_weights: Each piece's total sample weight, or its number of rows.
        class_counts: For classes, how many rows each has.
    """

    def __init__(
        self, like: Rows, parts: Iterable[Rows], folder: Path | None, most_entries: int = 0
    ) -> None:
        fields = [("x", "f4", like.x.shape[1:]), ("y", like.y.dtype, like.y.shape[1:])]
        if sparse.issparse(like.x):  # Each row's entries, and their columns.
            fields[:1] = ("x", "f4", (most_entries,)), ("columns", "i4", (most_entries,))
        self.record = np.dtype(fields + [("weights", "f8", ())] * (like.weights is not None))
        self.piece = max(min(_WINDOW_BYTES // self.record.itemsize, len(like)) // _PIECES, 1)
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.rows, self.checksum, self.piece_weights = 0, 0, np.zeros(0)
        self.class_counts = np.zeros(len(like.task.outputs), int)
        self.width = like.x.shape[1]
        for part in filter(len, parts):
            records = np.empty(len(part), self.record)
            values = vars(part) | (_padded(part.x, most_entries) if sparse.issparse(part.x) else {})
            for name in self.record.names or ():
                records[name] = values[name]
            if like.task.has_classes:
                self.class_counts += np.bincount(part.y, minlength=len(self.class_counts))
            file.write(content := records.tobytes())
            pieces = (self.rows + np.arange(len(part))) // self.piece
            totals = np.bincount(pieces, part.weights).astype(float)
            totals[: len(self.piece_weights)] += self.piece_weights
            self.piece_weights = totals
            self.rows, self.checksum = self.rows + len(part), zlib.crc32(content, self.checksum)
        starts = np.r_[np.arange(0, self.rows, self.piece), self.rows]
        self.pieces = RecordFile(file, self.record, starts, folder)

    def __len__(self) -> int:
        return self.rows


def _padded(x: sparse.csr_array, width: int) -> dict[str, np.ndarray]:
    """Return each row's entries and their columns, as `(rows, width)` padded with zeros."""
    filled = np.arange(width) < np.diff(x.indptr)[:, None]
    entries, columns = np.zeros(filled.shape, np.float32), np.zeros(filled.shape, np.int32)
    entries[filled], columns[filled] = x.data, x.indices
    return {"x": entries, "columns": columns}


@dataclass(kw_only=True)
class OverflowBatches(Batches):
    """Shuffled batches of `rows` and of the overflow, which is loaded one window at a time.

    A window is many pieces from all over the file, so a sorted file trains like a shuffled one.

    Args:
        kept: The indices of the inputs that a screen has kept.
    """

    overflow: OverflowRows
    kept: np.ndarray | None = None

    def __len__(self) -> int:
        return max((len(self.rows) + len(self.overflow)) // self.batch_size, 1)

    def __iter__(self) -> Iterator[tuple[Any, Tensor]]:
        random, count = (
            np.random.default_rng([self.seed, self.epoch]),
            len(self.overflow.piece_weights),
        )
        windows = -(-count // _PIECES)
        pieces = np.array_split(random.permutation(count), windows)
        in_memory = np.array_split(random.permutation(len(self.rows)), windows)
        weights = np.ones(len(self.rows)) if self.rows.weights is None else self.rows.weights
        piece_weights = [
            self.overflow.piece_weights[p].sum() + weights[o].sum()
            for p, o in zip(pieces, in_memory, strict=True)
        ]
        ends = np.round(np.cumsum(piece_weights) / sum(piece_weights) * len(self)).astype(int)
        for numbers, index, batches in zip(
            pieces, in_memory, np.diff(ends, prepend=0), strict=True
        ):
            window = self._window(numbers).joined(self.rows.take(index))
            order = np.resize(window.epoch_order(random), (batches, self.batch_size))
            yield from (self.make_batch(window, rows, random) for rows in order)
        self.epoch += 1

    def _window(self, numbers: np.ndarray) -> Rows:
        records = self.overflow.pieces.read(numbers)
        x = records["x"]
        if sparse.issparse(self.rows.x):
            entries = x[x != 0], records["columns"][x != 0], np.r_[0, (x != 0).sum(1).cumsum()]
            x = sparse.csr_array(entries, (len(x), self.overflow.width))
        x = x if self.kept is None else x[:, self.kept]
        weights = None if self.rows.weights is None else records["weights"]
        return Rows(x, records["y"], self.rows.inputs, self.rows.task, weights=weights)
