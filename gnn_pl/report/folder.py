"""The files in a run's folder, other than the checkpoints that Lightning writes."""

import json
from pathlib import Path
from typing import Any

from gnn_pl.files import write_whole
from gnn_pl.structure import Structure

_RESULTS = (
    "metrics.json",
    "model.ckpt",
    "last.ckpt",
    "structure.npz",
    "groups.json",
    "units.json",
    "inputs.csv",
    "report.html",
)


def start_folder(folder: Path, structure: Structure | None) -> None:
    """Write the structure. An earlier run's files go first: they would pass for this run's."""
    for name in _RESULTS:
        (folder / name).unlink(missing_ok=True)
    if structure:
        structure.save(folder / "structure.npz")
        if structure.parents:
            write_json(folder / "groups.json", structure.groups())


def write_json(path: Path, content: Any) -> None:
    with write_whole(path) as file:
        file.write(json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n")
