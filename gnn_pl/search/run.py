"""Running a search from start to end, or finding its result in the cache."""

import inspect
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import joblib
from filelock import FileLock
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment

from gnn_pl.data.rows import Rows
from gnn_pl.errors import InputError
from gnn_pl.files import remove_partial
from gnn_pl.quiet import quiet_lightning
from gnn_pl.schema import TaskKind
from gnn_pl.search.base import Search
from gnn_pl.search.callbacks import (
    LogObjective,
    SearchCheckpoint,
    SearchProgress,
    WriteStructure,
    log_history,
)
from gnn_pl.search.module import SearchModule
from gnn_pl.structure import Structure

log = logging.getLogger(__name__)


def find_structure(
    search: Search,
    x: Any,
    y: Any = None,
    *,
    task: TaskKind | None = None,
    seed: int = 0,
    cache_dir: Path | str | None = None,
    logger: Logger | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
) -> Structure:
    """Search for a structure on training rows.

    Args:
        x: An array with `y` beside it, a loader of `(x, y)` batches, or `Rows`. Give images as
            they are, before any standardising.
        task: `classes`, `labels` or `regression`. It follows from `y` unless given.
        cache_dir: Where to keep the result, and the checkpoint of an unfinished search. Without
            it nothing is written.
    """
    if isinstance(x, Rows):
        rows = x
    else:
        rows = Rows.from_loader(x, task) if y is None else Rows.from_arrays(x, y, task)
    module = SearchModule(search, rows, seed)
    callbacks = [LogObjective(), *([SearchProgress()] if progress else []), *callbacks]
    if cache_dir is None:
        return _fit(module, logger, callbacks)

    entry = Path(cache_dir).expanduser() / "structures" / cache_key(search, rows, seed)
    result, checkpoint = entry.with_suffix(".npz"), entry.with_suffix(".ckpt")
    entry.parent.mkdir(parents=True, exist_ok=True)
    # Jobs that want the same structure wait for the first. The lock dies with its process.
    with FileLock(entry.with_suffix(".lock")):
        remove_partial(entry.parent, entry.name)
        if structure := _cached(result):
            log_search(logger, structure)
            return structure
        structure = _fit(
            module, logger, [SearchCheckpoint(checkpoint), WriteStructure(result), *callbacks]
        )
        if module.finished:
            checkpoint.unlink(missing_ok=True)
        return structure


def log_search(logger: Logger | None, structure: Structure) -> None:
    """Log the curve of a search that ran earlier."""
    if logger and "history" in structure.findings:
        history = structure.findings["history"]
        log_history([logger], history, 0, len(history))


def cache_key(search: Search, rows: Rows, seed: int) -> str:
    """Covers the rows, the settings, the seed, and the code, so that no result is ever stale."""
    ours = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.rglob("*.py"))]
    theirs = [_source(kind) for kind in type(search).__mro__ if issubclass(kind, Search)]
    schema = repr((type(search).__qualname__, rows.inputs, rows.task, seed))
    return joblib.hash((ours, theirs, schema, vars(search), rows.x, rows.y), hash_name="sha1")


def _source(kind: type) -> str:
    try:
        return inspect.getsource(inspect.getmodule(kind) or kind)
    except (OSError, TypeError) as error:
        raise InputError(
            f"The source of {kind.__name__} is not in a file, so a cached result could be stale. "
            "Move the class to a module, or search without cache_dir."
        ) from error


def _cached(path: Path) -> Structure | None:
    if not path.exists():
        return None
    try:
        structure = Structure.load(path)
    except InputError:
        log.warning("The cached structure is damaged, so the search runs again.")
        return None
    log.info("Reusing the structure that was found earlier for these rows and settings.")
    return structure


def _fit(module: SearchModule, logger: Logger | None, callbacks: list[Callback]) -> Structure:
    with quiet_lightning():
        Trainer(
            accelerator="cpu",
            devices=1,
            max_epochs=1,
            logger=logger or False,
            callbacks=callbacks,
            plugins=[LightningEnvironment()],  # One process, whatever cluster it is in.
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(module)
    return module.structure()
