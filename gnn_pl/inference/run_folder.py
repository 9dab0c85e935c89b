"""The files beside a model's checkpoint: signs of an unfinished run, and training molecules."""

from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Any

import numpy as np
import torch

from gnn_pl.core.files import ERROR, METRICS, MOLECULES, SPEC, atomic_write
from gnn_pl.data.preprocessing.molecule_column import Molecule
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.formats.checkpoint import KEY, finished_in_version_1
from gnn_pl.inference.checkpoint import CORRUPTION_ERRORS, read_checkpoint


def why_unfinished(folder: Path, checkpoint: dict[str, Any] | None) -> str | None:
    """Return the end of a message about an unfinished run in `folder`, or `None` if it finished.

    `checkpoint` is one from that folder, or `None` if the folder has no model.
    """
    if (folder / METRICS).exists() or not any((folder / name).exists() for name in (SPEC, ERROR)):
        return None
    if checkpoint and ("held_out" in checkpoint[KEY] or _ended_in_version_1(folder)):
        return None
    why = "has not finished."
    if (folder / ERROR).exists():
        why = f"failed. {(folder / ERROR).read_text('utf-8', 'replace').strip()[:200]}"
    return f"{why} To resume: gnn-train resume={quote(str(folder))}"


def _ended_in_version_1(folder: Path) -> bool:
    with suppress(*CORRUPTION_ERRORS):
        return finished_in_version_1(read_checkpoint(folder / "last.ckpt"))
    return False


def save_molecules(folder: Path, preprocessor: Preprocessor) -> None:
    """Write the training molecules' fingerprints, if there are any, each set under its hash."""
    columns = _molecules(preprocessor)
    if known := {c.known_hash: c.known.numpy() for c in columns if c.known is not None}:
        with atomic_write(folder / MOLECULES) as file:
            np.savez_compressed(file, allow_pickle=False, **known)


def load_molecules(folder: Path, preprocessor: Preprocessor) -> None:
    """Give each column of molecules its fingerprints, if the folder has them."""
    for column in _molecules(preprocessor):
        if column.known is None and column.known_hash:
            path = folder / MOLECULES
            with suppress(*CORRUPTION_ERRORS), np.load(path, allow_pickle=False) as stored:
                column.known = torch.from_numpy(stored[column.known_hash])


def _molecules(preprocessor: Preprocessor) -> list[Molecule]:
    return [column for column in preprocessor.columns if isinstance(column, Molecule)]
