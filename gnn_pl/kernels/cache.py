"""Keeping compiled kernels in the user's cache folder, so that a machine compiles each only once.

By default numba caches beside the source, so each install compiles again. It also watches only the
kernel's own file, and would miss a change to a function or constant that the kernel imports.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding
from numba.core.caching import UserWideCacheLocator

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (gnn_pl[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_OPTIONS = ("BOUNDSCHECK", "CPU_FEATURES", "CPU_NAME", "DEBUGINFO", "OPT")
_ENVIRONMENT = (
    [library.__version__ for library in (numba, llvmlite, np)],
    [os.environ.get(f"NUMBA_{option}") for option in _OPTIONS],
    (binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()),
)
# Each file's text and imports. A later edit to the file does not change the code that is loaded.
_SOURCES: dict[Path, tuple[str, list[Path]]] = {}


class ContentLocator(UserWideCacheLocator):
    """Gives numba a folder that is named after a kernel's source, the libraries and the CPU."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        _SOURCES[Path(file)] = _read(Path(file))  # The module may have been reloaded.
        self.key = hashlib.sha256(repr((_ENVIRONMENT, _texts(Path(file)))).encode()).hexdigest()
        self.folder = self._parent_folder(Path(file)) / f"{Path(file).stem}-{self.key[:20]}"

    def get_cache_path(self) -> str:
        """Return the folder for the kernels of this file."""
        return str(self.folder)

    def get_source_stamp(self) -> str:
        """Return the value that numba compares to tell whether a cached kernel is current."""
        return self.key

    def _parent_folder(self, file: Path) -> Path:
        return Path(numba.config.CACHE_DIR or _user_cache(), "gnn_pl", "kernels")


class FallbackLocator(ContentLocator):
    """Caches beside the source, for a user whose cache folder cannot be written to."""

    def _parent_folder(self, file: Path) -> Path:
        return file.parent / "__pycache__"


@contextmanager
def content_cache() -> Iterator[None]:
    """Use these locators for the functions that are decorated meanwhile, and for no others."""
    before = numba.config.CACHE_LOCATOR_CLASSES  # From $NUMBA_CACHE_LOCATOR_CLASSES.
    ours = f"{__name__}.ContentLocator,{__name__}.FallbackLocator"
    numba.config.CACHE_LOCATOR_CLASSES = before or ours
    try:
        yield
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = before


def _user_cache() -> str:
    # Unlike `Path.expanduser`, this does not raise for a user who has no home folder.
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111


def _texts(file: Path) -> list[str]:
    """Return the text of a file and of every module of ours that it imports, directly or not."""
    files = [file]
    for path in files:
        if path not in _SOURCES:
            _SOURCES[path] = _read(path)
        files += [imported for imported in _SOURCES[path][1] if imported not in files]
    return [_SOURCES[path][0] for path in files]


def _read(file: Path) -> tuple[str, list[Path]]:
    text, candidates = file.read_text("utf-8"), []
    for module, names in _IMPORT.findall(text):
        path = _ROOT.joinpath(*module.split("."))
        candidates.append(path.with_suffix(".py"))
        if path.is_dir():
            candidates += [path / f"{name}.py" for name in ("__init__", *re.findall(r"\w+", names))]
    return text, [path for path in dict.fromkeys(candidates) if path.is_file()]
