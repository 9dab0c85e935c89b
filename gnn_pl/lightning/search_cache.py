"""The cache of search results: computing an entry's key, and loading an entry."""

import inspect
import logging
from pathlib import Path

import joblib

from gnn_pl.core.errors import InputError
from gnn_pl.core.structure import Structure
from gnn_pl.data.rows import Rows
from gnn_pl.methods.search import Search

log = logging.getLogger(__name__)
_PACKAGE = Path(__file__).parents[1]


def cache_key(search: Search, rows: Rows, seed: int) -> str:
    """Hash the rows, the settings, the seed and the source code, so that no result is stale."""
    paths = sorted(
        path for part in ("methods", "kernels") for path in (_PACKAGE / part).rglob("*.py")
    )
    ours = [path.read_text("utf-8") for path in paths]
    theirs = [_source(kind) for kind in type(search).__mro__ if issubclass(kind, Search)]
    schema = repr((type(search).__qualname__, rows.inputs, rows.task, seed))
    settings = vars(search)
    x = (rows.fingerprint(), rows.x.dtype.str) if rows.on_disk else rows.x
    return joblib.hash((ours, theirs, schema, settings, x, rows.y, rows.weights), hash_name="sha1")


def _source(kind: type) -> str:
    try:
        return inspect.getsource(inspect.getmodule(kind) or kind)
    except (OSError, TypeError) as error:
        raise InputError(
            f"The source of {kind.__name__} is not in a file, so a cached result could be stale. "
            "Move the class to a module, or search without cache_dir."
        ) from error


def cached(path: Path) -> Structure | None:
    """Load a cached structure, or return `None` if it is missing or damaged."""
    if not path.exists():
        return None
    try:
        structure = Structure.load(path)
    except InputError:
        log.warning("The cached structure is damaged, so the search runs again.")
        return None
    log.info("Reusing the structure that was found earlier for these rows and settings.")
    return structure
