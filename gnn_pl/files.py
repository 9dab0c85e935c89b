"""Writing files so that each is either whole or absent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gnn_pl.errors import InputError


@contextmanager
def write_whole(path: Path | str) -> Iterator[BinaryIO]:
    """Open a file for writing. It takes its name only once the block has ended without error."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_other_file(output: Path | str, source: Path | str) -> None:
    output, source = Path(output).expanduser(), Path(source).expanduser()
    if output.exists() and source.exists() and output.samefile(source):
        raise InputError(f"The output would overwrite {source}. Give it another name.")
