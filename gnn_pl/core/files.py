"""Writing files so that each is either whole or absent."""

import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from gnn_pl.core.errors import InputError

# In a run's folder: why it failed, if it did, and its results, which are written last.
ERROR, METRICS = "error.txt", "metrics.json"
# Also there: what it was asked to do, and the fingerprints that a shared model must not hold.
SPEC, MOLECULES = "run.json", "training_molecules.npz"
log = logging.getLogger(__name__)


@contextmanager
def atomic_write(path: Path | str) -> Iterator[BinaryIO]:
    """Open a file for writing. It takes its name only once the block has ended without error.

    It keeps the permissions of the file that it replaces.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        # A full disk names no file, and the partial one's name would mean nothing to a user.
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with atomic_write(path) as file:
        file.write(as_json(content))


def as_json(content: Any) -> bytes:
    return json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n"


def atomic_copy(source: Path, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(source.read_bytes())


def remove_partial(folder: Path, prefix: str = "") -> None:
    """Remove what killed writers left. No other process may be writing files with this prefix."""
    for path in folder.glob(f".{prefix}*.partial"):
        if path.suffixes[-2:-1] and path.suffixes[-2][1:].isdecimal():  # The writer's process id.
            path.unlink()


def can_cache_in(folder: Path) -> bool:
    """Make the folder. A cache only saves time, so one that cannot be written stops nothing."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not (usable := os.access(folder, os.W_OK)):
        log.warning("%s cannot be written to, so nothing is cached. See cache_dir.", folder)
    return usable


def require_other_file(output: Path | str, source: Path | str) -> None:
    output, source = Path(output).expanduser(), Path(source).expanduser()
    if output.exists() and source.exists() and output.samefile(source):
        raise InputError(f"The output would overwrite {source}. Give it another name.")
