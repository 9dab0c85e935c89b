"""The cache of decoded images, copied arrays and word counts, for data that stays on disk.

An entry is one file: the rows of a `DiskMatrix`, an `.npz` archive that describes them, and that
archive's length. Its name is a hash of everything that decides its content.
"""

import hashlib
import json
import logging
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from io import SEEK_END, BytesIO
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock

from gnn_pl.core.errors import InputError, require_flag
from gnn_pl.core.files import atomic_write, can_cache_in, remove_partial
from gnn_pl.data.disk import DiskMatrix, MatrixWriter, RecordFile, write_temporary

# Appends the rows, and returns whatever else is to be kept: arrays, or values that JSON can hold.
Build = Callable[[MatrixWriter], dict[str, Any]]
Entry = tuple[DiskMatrix, dict[str, Any]]
MAX_BYTES_IN_MEMORY = 256_000_000
_LIBRARIES = "numpy", "pillow", "pyarrow", "regex", "scikit-learn"
log = logging.getLogger(__name__)


def stays_on_disk(on_disk: bool | None, size: int) -> bool:
    """Return the `on_disk` setting or, if that is `None`, whether `size` bytes are too many."""
    if on_disk is not None:
        require_flag("on_disk", on_disk)
    return size > MAX_BYTES_IN_MEMORY if on_disk is None else on_disk


def cached_matrix(
    cache_dir: Path | str | None, sources: Sequence[Path], settings: Any, build: Build
) -> Entry:
    """Open the entry for these files and settings, and build it first if it is missing.

    A new entry replaces the one that the same `settings` had before. Without a usable
    `cache_dir`, the entry is a temporary file.

    Args:
        sources: Every file that `build` reads. Their names and contents are hashed.
        settings: The data's absolute path, and whatever else `build` depends on. Its `repr` is
            hashed.
    """
    folder = Path(cache_dir).expanduser() / "rows" if cache_dir else None
    if folder and can_cache_in(folder):
        try:
            return _open_or_build(folder, sources, settings, build)
        except OSError as error:
            log.warning("The rows cannot be cached in %s: %s.", folder, error.strerror)

    def write(file: IO[bytes], folder: Path | None) -> Entry:
        _write(file, folder, build)
        return _read(file, folder)

    return write_temporary(None, write)


def _open_or_build(folder: Path, sources: Sequence[Path], settings: Any, build: Build) -> Entry:
    name, content = _hash(settings), _content_hash(sources)
    path = folder / f"{name}-{_hash(content, _code_hash())}.rows"
    # Processes that need the same entry wait for the first. The lock ends with its process.
    with FileLock(folder / f"{name}.lock"):
        if path.exists():
            file = path.open("rb")
            try:
                return _read(file, folder)
            except (BadZipFile, EOFError, KeyError, OSError, ValueError):
                file.close()
                log.warning("%s is damaged, so it is built again.", path)
        remove_partial(folder, name)
        for outdated in folder.glob(f"{name}-*.rows"):
            with suppress(OSError):  # A process that has it open keeps its rows.
                outdated.unlink()
        with atomic_write(path) as target:
            _write(target, folder, build)
            if _content_hash(sources) != content:
                changed = os.path.commonpath([source.absolute() for source in sources])
                raise InputError(f"{changed} changed while it was read. Try again.")
        return _read(path.open("rb"), folder)


def _write(file: IO[bytes], folder: Path | None, build: Build) -> None:
    kept = build(writer := MatrixWriter(file, folder))
    arrays: Any = {name: value for name, value in kept.items() if isinstance(value, np.ndarray)}
    others = json.dumps({name: value for name, value in kept.items() if name not in arrays})
    arrays["others"] = np.frombuffer(others.encode(), np.uint8)
    arrays["no_records"] = np.empty(0, writer.dtype)  # This stores their type.
    np.savez(footer := BytesIO(), starts=writer.starts(), width=writer.width, **arrays)
    file.write(footer.getbuffer())
    file.write(footer.tell().to_bytes(8))


def _read(file: IO[bytes], folder: Path | None) -> Entry:
    file.seek(-8, SEEK_END)
    size = file.seek(-8 - (length := int.from_bytes(file.read(8)) % 2**62), SEEK_END)
    with np.load(BytesIO(file.read(length))) as footer:
        kept = dict(footer)
    starts, empty, width = kept.pop("starts"), kept.pop("no_records"), int(kept.pop("width"))
    dtype = np.dtype((empty.dtype, empty.shape[1:]))
    if starts[-1] * dtype.itemsize != size:
        raise ValueError("The file does not hold the rows that it lists.")
    kept |= json.loads(kept.pop("others").tobytes())
    records = RecordFile(file, dtype, starts, folder)
    return DiskMatrix(records, width, np.arange(len(starts) - 1)), kept


def _content_hash(paths: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        digest.update(os.fsencode(path.name))
        try:
            with path.open("rb", buffering=0) as file:
                while chunk := file.read(2**16):
                    digest.update(chunk)
                digest.update(file.tell().to_bytes(8))
        except OSError:  # `build` reports a file that cannot be read.
            digest.update(b"unreadable")
    return digest.hexdigest()


@cache
def _code_hash() -> str:
    code = _content_hash(sorted(Path(__file__).parent.rglob("*.py")))
    return _hash(code, sys.version_info[:2], *map(version, _LIBRARIES))


def _hash(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]
