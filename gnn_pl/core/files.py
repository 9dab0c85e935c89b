"""Writing files atomically, so that each is either complete or absent."""

import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

# In a run's folder: why it failed, if it did, and its results, which are written last.
ERROR, METRICS = "error.txt", "metrics.json"
# Also there: its settings, and the molecular fingerprints that a shared model must not contain.
SPEC, MOLECULES = "run.json", "training_molecules.npz"
log = logging.getLogger(__name__)


@contextmanager
def atomic_write(path: Path | str) -> Iterator[BinaryIO]:
    """Write to a temporary file, which replaces `path` with the same permissions on success."""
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
        # A full disk names no file, and the temporary file's name would mean nothing to a user.
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    """Write `content` atomically as JSON."""
    with atomic_write(path) as file:
        file.write(as_json(content))


def as_json(content: Any) -> bytes:
    """Encode `content` as indented UTF-8 JSON."""
    return json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n"


def atomic_copy(source: Path, path: Path) -> None:
    """Copy `source` to `path` atomically."""
    with atomic_write(path) as file:
        file.write(source.read_bytes())


def remove_partial(folder: Path, prefix: str = "") -> None:
    """Remove the temporary files of killed writers. No live process may be using this prefix."""
    for path in folder.glob(f".{prefix}*.partial"):
        if path.suffixes[-2:-1] and path.suffixes[-2][1:].isdecimal():  # The writer's process id.
            path.unlink()


def can_cache_in(folder: Path) -> bool:
    """Create a cache folder, and return whether it is writable. If it is not, only warn."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not (usable := os.access(folder, os.W_OK)):
        log.warning("%s cannot be written to, so nothing is cached. See cache_dir.", folder)
    return usable
