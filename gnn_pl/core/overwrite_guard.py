"""Making sure that gnn_pl overwrites only files that it wrote itself.

All code that writes into a user's folders checks here first. The evidence is a receipt in a hidden
folder beside the files, so that it moves with them. An output's receipt holds a hash of its
content, and a run's receipt lists the names of its files.
"""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gnn_pl.core.errors import InputError
from gnn_pl.core.files import atomic_write

RECEIPTS = ".gnn_pl"
_RUN_RECEIPT = "run"


def require_replaceable(path: Path | str, command: str) -> None:
    """Raise unless `path` is free, or still holds what `command`, such as `predict`, wrote there.

    A symbolic link stands for the file that it points to.
    """
    file = Path(path).expanduser().resolve()
    if not file.exists():
        return
    if not (file.stat().st_mode & stat.S_IWUSR and os.access(file, os.W_OK)):
        raise InputError(f"{path} is read-only. Give the output another name.")
    receipt = _receipt_of(file)
    has_receipt = file.is_file() and receipt.is_file()
    unchanged = has_receipt and receipt.read_bytes() == _receipt_text(file, command)
    if holds_something(file) and not unchanged:
        raise InputError(
            f"{path} exists, and is not an unchanged output of gnn-{command}. Give the output "
            "another name, or delete that file."
        )


@contextmanager
def write_output(path: Path | str, command: str) -> Iterator[BinaryIO]:
    """Open an output for writing, as `atomic_write` does, if `require_replaceable` allows it."""
    require_replaceable(path, command)
    file = Path(path).expanduser().resolve()
    with atomic_write(file) as stream:
        yield stream
        require_replaceable(path, command)  # A long job leaves time for a file to appear.
    with atomic_write(_receipt_of(file)) as receipt:
        receipt.write(_receipt_text(file, command))


def holds_something(path: Path) -> bool:
    """Return whether replacing `path` would lose data. Replacing an empty file would not."""
    return path.is_dir() or (path.exists() and path.stat().st_size > 0)


def run_files(folder: Path) -> set[str] | None:
    """Return the names of the files that a run wrote in `folder`, or `None` without a receipt."""
    receipt = folder / RECEIPTS / _RUN_RECEIPT
    return set(receipt.read_text().splitlines()) if receipt.is_file() else None


def record_run_files(folder: Path, names: Iterable[str]) -> None:
    """Write the receipt that `run_files` reads."""
    with atomic_write(folder / RECEIPTS / _RUN_RECEIPT) as receipt:
        receipt.write("".join(f"{name}\n" for name in sorted(names)).encode())


def move_files(names: Iterable[str], source: Path, target: Path) -> None:
    """Move those of `names` that exist from one folder to another, in the order given."""
    for name in names:
        if (source / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).replace(target / name)


def _receipt_of(file: Path) -> Path:
    return file.parent / RECEIPTS / f"{file.name}.receipt"


def _receipt_text(file: Path, command: str) -> bytes:
    with file.open("rb") as content:
        return f"{command} {hashlib.file_digest(content, 'sha256').hexdigest()}\n".encode()
