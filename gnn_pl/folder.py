"""A run's folder: starting it afresh, or finding out how far an earlier try got."""

import json
from dataclasses import dataclass
from pathlib import Path

from gnn_pl import record
from gnn_pl.errors import InputError
from gnn_pl.files import remove_partial, write_json
from gnn_pl.record import Record
from gnn_pl.structure import Structure

# The order of removal: what is left at any moment does not pass for a finished run.
_RESULTS = (
    "metrics.json",
    "last.ckpt",
    "model.ckpt",
    "search.ckpt",
    "structure.npz",
    "groups.json",
    "units.json",
    "inputs.csv",
    "report.html",
)


@dataclass
class RunFolder:
    path: Path

    def holds(self, wanted: Record) -> bool:
        """Whether this run has been started here. A different one is refused."""
        if not (self.path / record.NAME).exists():
            return False
        found = Record.load(self.path)
        cure = "To resume it, put that back. To start another run, leave out resume."
        wanted.require_same(found, f"The run in {self.path}", cure)
        return found.rows is not None

    def start(self, wanted: Record, resume: bool) -> None:
        """An earlier run's files go first: they would pass for this run's."""
        remove_partial(self.path)
        if not (resume and self.holds(wanted)):
            for name in _RESULTS:
                (self.path / name).unlink(missing_ok=True)
            wanted.save(self.path)

    def existing(self, name: str) -> Path | None:
        return self.path / name if (self.path / name).exists() else None

    def write_structure(self, structure: Structure) -> None:
        structure.save(self.path / "structure.npz")
        if structure.parents:
            write_json(self.path / "groups.json", structure.groups())
        (self.path / "search.ckpt").unlink(missing_ok=True)

    def metrics(self) -> dict[str, float] | None:
        """The results, which are written last. `None` until then."""
        if not (path := self.existing("metrics.json")):
            return None
        try:
            metrics = json.loads(path.read_bytes())
            if all(isinstance(value, int | float) for value in metrics.values()):
                return dict(metrics)
        except (AttributeError, ValueError):
            pass
        raise InputError(f"{path} is damaged. Delete it, and resume the run.")
