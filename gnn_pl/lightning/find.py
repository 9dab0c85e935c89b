"""Running a search to the end, or loading its result from the cache."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment

from gnn_pl.core.files import can_cache_in, remove_partial
from gnn_pl.core.structure import Structure
from gnn_pl.data.rows import MAX_BYTES_LOADED, Rows
from gnn_pl.lightning.progress import SearchProgress
from gnn_pl.lightning.quiet import quiet_lightning
from gnn_pl.lightning.search_cache import cache_key, cached
from gnn_pl.lightning.search_callbacks import LogObjective, SearchCheckpoint, log_history
from gnn_pl.lightning.search_module import SearchModule
from gnn_pl.methods.search import Search


def find_structure(
    search: Search,
    x: Any,
    y: Any = None,
    *,
    task: str | None = None,
    seed: int = 0,
    cache_dir: Path | str | None = None,
    logger: Logger | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
) -> Structure:
    """Search for a structure on training rows.

    Args:
        search: The search to run. A copy of it runs, so it can be used again.
        x: An array of `(rows, inputs)`, a loader of `(x, y)` batches, or `Rows`. Give images as
            they are, before any standardising.
        y: The targets of an array: class numbers of `(rows,)`, or `(rows, targets)`.
        task: `classes`, `labels` or `regression`. By default it is inferred from `y`.
        seed: The seed of every random choice.
        cache_dir: Where to keep the result, and the checkpoint of an unfinished search. Without
            it nothing is written.
        logger: A Lightning logger, which gets the objective's curve.
        callbacks: Lightning callbacks. One batch is about a tenth of a second of search steps.
        progress: Show a progress bar.

    Returns:
        The structure, with the search's settings and findings.

    >>> import numpy as np
    >>> from gnn_pl import RandomSearch
    >>> x = np.random.default_rng(0).normal(size=(100, 4))
    >>> find_structure(RandomSearch(neurons=3), x, x[:, 0] > 0, progress=False).mask.shape
    (5, 7)
    """
    if isinstance(x, Rows):
        rows = x
    else:
        rows = Rows.from_loader(x, task) if y is None else Rows.from_arrays(x, y, task)
    rows = rows if search.reads_from_disk else rows.in_memory(MAX_BYTES_LOADED)
    module = SearchModule(search, rows, seed)
    callbacks = [LogObjective(), *([SearchProgress()] if progress else []), *callbacks]
    # A custom objective is never cached, since no key could cover everything that it reads.
    if cache_dir is None or getattr(search, "objective", None):
        return _fit(module, logger, callbacks)

    entry = Path(cache_dir).expanduser() / "structures" / cache_key(search, rows, seed)
    result, checkpoint = entry.with_suffix(".npz"), entry.with_suffix(".ckpt")
    if not can_cache_in(entry.parent):
        return cached(result) or _fit(module, logger, callbacks)
    # Jobs that want the same structure wait for the first. The lock ends with its process.
    with FileLock(entry.with_suffix(".lock")):
        remove_partial(entry.parent, entry.name)
        if structure := cached(result):
            log_search(logger, structure)
            return structure
        structure = _fit(module, logger, [SearchCheckpoint(checkpoint), *callbacks])
        if module.finished:
            structure.save(result)
            checkpoint.unlink(missing_ok=True)
        return structure


def log_search(logger: Logger | None, structure: Structure) -> None:
    """Log the curve of a search that ran earlier."""
    if logger and "history" in structure.findings:
        history = structure.findings["history"]
        log_history([logger], history, 0, len(history))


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
