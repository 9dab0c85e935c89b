"""Matrices that stay in a file, and functions that work alike on those and on matrices in memory.

A file is mapped into memory only while a few of its rows are copied out, because the pages of a
mapped file count as memory in use for as long as the map exists.
"""

import ctypes
import logging
import mmap
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from scipy import sparse

BLOCK_BYTES = 2**21
_RANGES_PER_MAP = 8  # The system may map megabytes around each range that is read.
_ENTRY = np.dtype([("column", "i4"), ("value", "f4")])
T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class RecordFile:
    """An open file of equal-sized records, which form rows of any length.

    Args:
        dtype: The type of one record.
        starts: `(rows + 1,)`, the number of each row's first record, and the total.
        folder: Where to write temporary files that derive from this one. `None` is the system's.
    """

    file: IO[bytes]
    dtype: np.dtype
    starts: np.ndarray
    folder: Path | None

    def __post_init__(self) -> None:
        self.file.flush()
        weakref.finalize(self, self.file.close)

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        """Return the number of records in each of these rows."""
        return np.asarray(self.starts[rows + 1] - self.starts[rows])

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Copy the records of these rows, in this order, into one array."""
        records = np.empty(self.lengths(rows).sum(), self.dtype)
        if not records.size:
            return records
        firsts, ends = (self.starts[rows + i] * self.dtype.itemsize for i in (0, 1))
        apart = firsts[1:] != ends[:-1]  # Consecutive rows are read as one range of bytes.
        ranges = np.c_[firsts[np.r_[True, apart]], ends[np.r_[apart, True]]]
        ranges = ranges[ranges[:, 0] < ranges[:, 1]]
        target, done = records.reshape(-1).view(np.uint8).data, 0
        for top in range(0, len(ranges), _RANGES_PER_MAP):
            group = ranges[top : top + _RANGES_PER_MAP].tolist()
            with mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                # This fetches exactly these bytes from the disk, in parallel.
                for first, end in group if hasattr(mmap, "MADV_WILLNEED") else ():
                    page = first - first % mmap.PAGESIZE
                    mapped.madvise(mmap.MADV_WILLNEED, page, end - page)
                with memoryview(mapped) as source:
                    for first, end in group:
                        target[done : (done := done + end - first)] = source[first:end]
        return records


@dataclass(frozen=True, eq=False)
class DiskMatrix:
    """A dense or CSR matrix in a file. Indexing it by rows returns those rows in memory.

    Args:
        records: A dense row is one record. A sparse row has a record for each entry.
        index: The rows of `records` that make up this matrix.
        order: The memory layout of `column_blocks`, on which the rounding of their sums depends.
    """

    records: RecordFile
    width: int
    index: np.ndarray
    order: Any = "C"

    ndim = 2

    @classmethod
    def of(cls, blocks: Callable[[], Iterable[Any]], folder: Path | None) -> "DiskMatrix":
        """Write the blocks of rows that `blocks()` yields to a temporary file."""

        def write(file: IO[bytes], folder: Path | None) -> DiskMatrix:
            writer = MatrixWriter(file, folder)
            for block in blocks():
                writer.append(block)
            return writer.matrix()

        return write_temporary(folder, write)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(self.index), self.width

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""
        return _ENTRY["value"] if is_sparse(self) else self.records.dtype.base

    @property
    def nbytes(self) -> int:
        """The size of the rows in memory."""
        return int(self.records.lengths(self.index).sum()) * self.records.dtype.itemsize

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, tuple):
            return stack([block[:, rows[1]] for block in row_blocks(subset(self, rows[0]))])
        if np.ndim(index := self.index[rows]) == 0:
            return self[[rows]][0]
        records = self.records.read(index)
        if not is_sparse(self):
            return records
        starts = np.r_[0, self.records.lengths(index).cumsum()]
        starts = starts.astype(sparse.get_index_dtype(maxval=len(records)))
        content = records["value"].copy(), records["column"].copy(), starts
        return sparse.csr_array(content, shape=(len(index), self.width))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:].toarray() if is_sparse(self) else self[:], dtype)

    def __matmul__(self, other: np.ndarray) -> np.ndarray:
        return per_row(self, lambda block: block @ other)

    def min(self, axis: int | None = None) -> Any:
        """Return the smallest value of a dense matrix or, with `axis=0`, of each column."""
        return np.min([block.min(axis) for block in row_blocks(self)], axis=0)

    def max(self, axis: int | None = None) -> Any:
        """Return the largest value of a dense matrix or, with `axis=0`, of each column."""
        return np.max([block.max(axis) for block in row_blocks(self)], axis=0)


class RecordWriter:
    """Appends rows of records to an empty file."""

    def __init__(self, file: IO[bytes], folder: Path | None) -> None:
        self.file, self.folder, self._lengths = file, folder, [np.zeros(1, np.int64)]

    def append_records(self, records: np.ndarray, lengths: np.ndarray) -> None:
        """Write `records`, which form rows of these `lengths`."""
        self.dtype = np.dtype((records.dtype, records.shape[1:]))
        self.file.write(np.ascontiguousarray(records).reshape(-1).view(np.uint8).data)
        self._lengths.append(lengths)

    def starts(self) -> np.ndarray:
        """Return the number of each row's first record, and the total."""
        return np.concatenate(self._lengths).cumsum()

    def records(self) -> RecordFile:
        """Finish writing, and return the file for reading."""
        return RecordFile(self.file, self.dtype, self.starts(), self.folder)


class MatrixWriter(RecordWriter):
    """Appends the rows of a matrix to an empty file."""

    def append(self, block: Any) -> None:
        """Write a NumPy array or a CSR array of `(rows, width)`."""
        self.width = block.shape[1]
        if sparse.issparse(block):
            entries = np.empty(block.nnz, _ENTRY)
            entries["column"], entries["value"] = block.indices, block.data
            self.append_records(entries, np.diff(block.indptr))
        else:
            self.append_records(block, np.ones(len(block), np.int8))

    def matrix(self) -> DiskMatrix:
        """Finish writing, and return the matrix."""
        records = self.records()
        return DiskMatrix(records, self.width, np.arange(len(records.starts) - 1))


def write_temporary(folder: Path | None, write: Callable[[IO[bytes], Path | None], T]) -> T:
    """Call `write(file, folder)` with a file that has no name, and so cannot outlive the process.

    If `folder` is full or cannot be written to, try again in the system's temporary folder.
    """
    try:
        with ExitStack() as on_error:
            written = write(on_error.enter_context(tempfile.TemporaryFile(dir=folder)), folder)
            on_error.pop_all()
            return written
    except OSError as error:
        error.filename = error.filename or str(folder or tempfile.gettempdir())
        if folder is None:
            raise
        log.warning("%s: %s. Trying %s.", error.filename, error.strerror, tempfile.gettempdir())
    return write_temporary(None, write)


def release_free_memory() -> None:
    """Return the free parts of glibc's heap to the system.

    A loop that keeps a small output of each large batch fragments the heap, so that without this
    its memory grows by about one batch in each step.
    """
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def is_sparse(x: Any) -> bool:
    """Return whether `x` is a sparse matrix, in memory or on disk."""
    return bool(x.records.dtype == _ENTRY if isinstance(x, DiskMatrix) else sparse.issparse(x))


def subset(x: Any, rows: Any) -> Any:
    """Return `x[rows]`. The rows of a matrix on disk stay there."""
    return replace(x, index=x.index[rows]) if isinstance(x, DiskMatrix) else x[rows]


def select_columns(x: Any, columns: np.ndarray) -> Any:
    """Return `x[:, columns]`, on disk if `x` is. As in NumPy, the result is column-major."""
    selected = map_blocks(x, lambda block: block[:, columns])
    return replace(selected, order="F") if isinstance(x, DiskMatrix) else selected


def stack(parts: list[Any]) -> Any:
    """Join arrays or matrices along their rows. The result is on disk if the first part is."""
    if not isinstance(first := parts[0], DiskMatrix):
        return sparse.vstack(parts, "csr") if sparse.issparse(first) else np.concatenate(parts)
    if all(getattr(part, "records", None) is first.records for part in parts):
        return replace(first, index=np.concatenate([part.index for part in parts]))
    return DiskMatrix.of(lambda: (b for p in parts for b in row_blocks(p)), first.records.folder)


def block_slices(sizes: np.ndarray) -> list[slice]:
    """Cut rows of these sizes in bytes into blocks of about `BLOCK_BYTES`. There is always one."""
    tops = np.flatnonzero(np.diff(sizes.cumsum() // BLOCK_BYTES)) + 1
    return [slice(top, end) for top, end in pairwise([0, *tops.tolist(), len(sizes)])]


def row_slices(x: DiskMatrix) -> list[slice]:
    """Cut the rows of a matrix on disk into blocks."""
    return block_slices(x.records.lengths(x.index) * x.records.dtype.itemsize)


def row_blocks(x: Any) -> Iterable[Any]:
    """Yield a matrix on disk as blocks of rows. A matrix in memory is one block."""
    return (x[rows] for rows in row_slices(x)) if isinstance(x, DiskMatrix) else [x]


def map_blocks(x: Any, function: Callable[[Any], Any]) -> Any:
    """Apply a function that maps each row to a new row. The result is on disk if `x` is."""
    if not isinstance(x, DiskMatrix):
        return function(x)
    return DiskMatrix.of(lambda: map(function, row_blocks(x)), x.records.folder)


def per_row(x: Any, function: Callable[[Any], np.ndarray]) -> np.ndarray:
    """Apply a function that maps each row to a few numbers, and return those in memory."""
    return np.concatenate([function(block) for block in row_blocks(x)])


def row_lengths(x: Any) -> np.ndarray:
    """Count the entries in each row of a sparse matrix."""
    return x.records.lengths(x.index) if isinstance(x, DiskMatrix) else np.diff(x.indptr)


def column_counts(x: Any) -> np.ndarray:
    """Count the entries in each column of a sparse matrix."""
    return np.asarray(sum(np.bincount(b.indices, minlength=x.shape[1]) for b in row_blocks(x)))


def column_blocks(x: Any) -> Iterator[Any]:
    """Yield a matrix on disk as blocks of whole columns. A matrix in memory is one block.

    Each block of rows is first transposed into a temporary file, so the time is linear in the size.
    """
    if not isinstance(x, DiskMatrix):
        yield x
        return

    def transpose(file: IO[bytes], folder: Path | None) -> RecordFile:
        writer = MatrixWriter(file, folder)
        for block in row_blocks(x):
            if sparse.issparse(block):
                writer.append(block.T.tocsr())
            else:
                writer.append_records(block.T.ravel(), np.full(x.width, len(block)))
        return writer.records()

    transposed = write_temporary(x.records.folder, transpose)
    heights = [rows.stop - rows.start for rows in row_slices(x)]
    # NumPy sums a lone column in another order, so every block has several.
    count = max(min(x.nbytes // BLOCK_BYTES, x.width // 4), 1)
    for columns in np.array_split(np.arange(x.width), count):
        indices = (number * x.width + columns for number in range(len(heights)))
        if is_sparse(x):
            parts = (DiskMatrix(transposed, h, i) for h, i in zip(heights, indices, strict=True))
            yield sparse.hstack([part[:] for part in parts], "csr").T
        else:
            pieces = [transposed.read(index).reshape(len(columns), -1) for index in indices]
            yield np.asarray(np.hstack(pieces).T, order=x.order)


def each_column(x: Any) -> Iterator[np.ndarray]:
    """Yield the columns of a dense matrix."""
    return (column for block in column_blocks(x) for column in block.T)


@dataclass(eq=False)
class NamedColumns(Mapping[str, np.ndarray]):
    """The columns of a dense matrix by name. Iterating over them reads a block at a time."""

    names: Sequence[str]
    x: Any

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> Any:
        return self.x[:, self.names.index(name)]

    def values(self) -> Any:
        return each_column(self.x)

    def items(self) -> Any:
        return zip(self.names, self.values(), strict=True)
