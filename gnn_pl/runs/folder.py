"""A run's folder: keeping others out, starting it afresh, and finding how far a run got."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from gnn_pl.core.errors import InputError, in_short
from gnn_pl.core.files import ERROR, METRICS, remove_partial, write_whole
from gnn_pl.runs.spec import NAME, RunSpec

STRUCTURE, TESTED, MEMBERS = "structure.npz", "test_predictions.csv", "members"
# The spec of a run that will replace the folder's own, once it has passed its checks.
_NEXT = "next.json"
_PATIENCE = 5  # Seconds. A process that was just killed may take a moment to go.
# The order of removal: what is left at any moment does not pass for a finished run.
RESULTS = (
    METRICS,
    "last.ckpt",
    "model.ckpt",
    "search.ckpt",
    STRUCTURE,
    "groups.json",
    "units.json",
    "inputs.csv",
    TESTED,
    "report.html",
)


@dataclass(frozen=True)
class RunFolder:
    """
    Args:
        held: Whether it has been claimed for this run, by this process or the one that started it.
    """

    path: Path
    held: bool = False

    @contextmanager
    def claimed(
        self, spec: RunSpec, resume: bool, explain: Callable[[BaseException], str] = in_short
    ) -> Iterator["RunFolder"]:
        """Keep others out of the folder, and leave in it why the run failed, if it does."""
        if self.held:
            yield self
            return
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=_PATIENCE)
        except Timeout as error:
            message = f"Another process is running in {self.path}. Stop it first."
            raise InputError(message) from error
        with lock:
            try:
                # At once, so that a run killed while it imports or reads can be resumed.
                if not self.existing(NAME):
                    spec.save(self.path)
                elif not resume:
                    spec.save(self.path, _NEXT)
                (self.path / ERROR).unlink(missing_ok=True)
                yield replace(self, held=True)
            except Exception as error:
                with suppress(OSError), write_whole(self.path / ERROR) as file:
                    file.write(f"{explain(error)}\n".encode())
                    if not resume:
                        (self.path / _NEXT).unlink(missing_ok=True)
                raise

    def latest(self) -> RunSpec:
        """The spec of the last run that was asked for here."""
        return RunSpec.load(self.path, _NEXT if self.existing(_NEXT) else NAME)

    def started(self, wanted: RunSpec) -> RunSpec | None:
        """The spec of the run whose files these are, unless `wanted` was about to replace it."""
        if not self.existing(NAME):
            return None
        if self.existing(_NEXT) and not wanted.first_difference(self.latest()):
            return None
        return found if (found := RunSpec.load(self.path)).rows else None

    def start(self, spec: RunSpec, earlier: RunSpec | None) -> None:
        """Take over the folder. Unless it carries on from `earlier`, the files there go first."""
        remove_partial(self.path)
        if not earlier or (earlier.settings and earlier.command != spec.command):
            # A training carries on from a search with its structure.
            for name in (METRICS, "report.html") if earlier else RESULTS:
                (self.path / name).unlink(missing_ok=True)
            for name in () if earlier else ("last.ckpt", "model.ckpt"):
                for path in self.path.glob(f"{MEMBERS}/*/{name}"):
                    path.unlink()
            spec.save(self.path)
        (self.path / _NEXT).unlink(missing_ok=True)

    def existing(self, name: str) -> Path | None:
        return self.path / name if (self.path / name).exists() else None

    def metrics(self) -> dict[str, float] | None:
        """The results, which are written last. `None` until then."""
        if not (path := self.existing(METRICS)):
            return None
        try:
            metrics = json.loads(path.read_bytes())
            if all(isinstance(value, int | float) for value in metrics.values()):
                return dict(metrics)
        except (AttributeError, ValueError):
            pass
        raise InputError(f"{path} is damaged. Delete it, and resume the run.")


def require_not_of_a_run(output: Path | str) -> None:
    output = Path(output).expanduser().resolve()
    if output.name in (NAME, *RESULTS) and output.with_name(NAME).exists():
        raise InputError(f"{output} is one of a run's own files. Give the output another name.")
