"""Reading arrays of numbers from `.npz` and svmlight files."""

import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np
from scipy import sparse

from gnn_pl.core.errors import InputError

MAX_INPUTS = 10_000_000
_SVMLIGHT_LINE = re.compile(rb"(?m)^[-+.\deE]+( qid:\d+)?( +\d+:[-+.\deE]+)+\s*(#.*)?$")


def holds_arrays(path: Path) -> bool:
    """Tell whether the path is an `.npz` file, or a file in the svmlight format."""
    if path.suffix.lower() in (".npz", ".svm", ".svmlight", ".libsvm"):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        lines = (line for line in file.read(2**16).splitlines() if line[:1] != b"#")
        return bool(_SVMLIGHT_LINE.match(next(lines, b"")))


@contextmanager
def _open_npz(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as source, np.lib.npyio.NpzFile(source, allow_pickle=False) as file:
            yield file
    except (BadZipFile, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} is cut off, or is not an .npz file. Save it with numpy.savez."
        ) from error
    except ValueError as error:
        raise InputError(
            f"{path} holds Python objects, and loading those could run code. Save x as numbers and "
            "y with y.astype(str), or use svmlight for a sparse x."
        ) from error


@contextmanager
def _open_x(path: Path) -> Iterator[tuple[IO[bytes] | None, tuple[int, ...], np.dtype]]:
    """Open `x` at its first value. The stream is `None` unless it has numbers stored by row."""
    with _open_npz(path) as file:
        names = [name for name in file.zip.namelist() if name.lower() == "x.npy"]
        with file.zip.open(names[-1]) if names else nullcontext() as stream:
            if not stream or np.lib.format.read_magic(stream) != (1, 0):
                yield None, (), np.dtype(bool)
                return
            shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
            usable = len(shape) > 1 and dtype.kind in "buif" and not by_column
            yield stream if usable else None, shape, dtype


def npz_size(path: Path) -> int:
    """Return the size of `x` in bytes, or 0 if `npz_blocks` cannot read it."""
    with _open_x(path) as (stream, shape, dtype):
        return math.prod(shape) * dtype.itemsize if stream else 0


def npz_blocks(path: Path, size: int) -> Iterator[np.ndarray]:
    """Yield `x` as blocks of `(rows, inputs)`, of about `size` bytes each."""
    with _open_x(path) as (stream, (rows, *shape), dtype):
        row_bytes = math.prod(shape) * dtype.itemsize
        for top in range(0, rows, step := size // row_bytes + 1):
            height = min(step, rows - top)
            if not stream or len(content := stream.read(height * row_bytes)) < height * row_bytes:
                raise EOFError
            yield np.frombuffer(content, dtype).reshape(height, -1)


def read_npz(path: Path, needs_y: bool = True, x: Any = None) -> tuple[Any, np.ndarray]:
    """Read `x` as `(rows, inputs)`, unless it is given, and `y`. Without `needs_y`, `y` is NaN."""
    arrays = {} if x is None else {"x": x}
    with _open_npz(path) as file:
        arrays |= {
            name.lower(): file[name] for name in file if name.lower() in {"x", "y"} - {*arrays}
        }
        found = ", ".join(file)
    if "x" in arrays and not needs_y:
        arrays["y"] = np.full(arrays["x"].shape[:1], np.nan)
    if len(arrays) < 2:
        needed = "x and y: numpy.savez(path, x=x, y=y)" if needs_y else "x: numpy.savez(path, x=x)"
        raise InputError(f"{path} holds {found}, but needs {needed}.")
    x, y = arrays["x"], arrays["y"]
    if x.ndim < 2 or y.ndim not in (1, 2) or len(x) != len(y):
        raise InputError(
            f"In {path}, x must be (rows, inputs) and y have as many rows, but they are {x.shape} "
            f"and {y.shape}."
        )
    y = y[:, 0] if y.shape[1:] == (1,) else y
    y = np.strings.decode(y, errors="replace") if y.dtype.kind == "S" else y
    if y.dtype.kind not in ("buifU" if y.ndim == 1 else "buif"):
        raise InputError(f"In {path}, y must be numbers or one column of text, but is {y.dtype}.")
    return x if x.ndim == 2 else x.reshape(len(x), np.prod(x.shape[1:])), y


def read_svmlight(path: Path) -> tuple[sparse.csr_array, np.ndarray]:
    """Read `x` and `y`. Column `i` of `x` holds the values that have index `i` in the file."""
    from sklearn.datasets import load_svmlight_file

    try:
        x, y = load_svmlight_file(path, dtype=np.float32, zero_based=True)
    except (ValueError, OverflowError, OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} is not an svmlight file ({str(error)[:100]}). Each line must be a number and "
            "index:value pairs in order, such as: 1 3:0.5 7:1. For arrays, use an .npz file."
        ) from error
    if x.shape[1] > MAX_INPUTS + 1:
        raise InputError(f"{path} has {x.shape[1] - 1:,} inputs, and the limit is {MAX_INPUTS:,}.")
    return sparse.csr_array(x), y


def svmlight_columns(x: sparse.csr_array, first: int, width: int) -> Any:
    """Return `width` columns from index `first` on, with zeros for any that `x` lacks."""
    shape = x.shape[0], max(x.shape[1], first + width)
    return sparse.csr_array((x.data, x.indices, x.indptr), shape)[:, first : first + width]
