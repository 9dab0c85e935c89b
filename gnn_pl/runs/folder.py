"""A run's folder: locking it, moving an earlier run aside, and finding how far a run got."""

import json
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from gnn_pl.core.errors import InputError, in_short, short_list
from gnn_pl.core.files import ERROR, METRICS, MOLECULES, SPEC, atomic_write, remove_partial
from gnn_pl.core.overwrite_guard import (
    RECEIPTS,
    holds_something,
    move_files,
    record_run_files,
    run_files,
)
from gnn_pl.formats.run_spec import NEXT_SPEC
from gnn_pl.runs.spec import RunSpec

STRUCTURE, TESTED, MEMBERS = "structure.npz", "test_predictions.csv", "members"
IMPORTANCES, PAIRS = "inputs.csv", "pairs.csv"
SEARCH_CHECKPOINT = "search.ckpt"
EARLIER = "earlier_runs"
_LOCK = ".lock"
_PATIENCE = 5  # Seconds to wait for the lock. A killed process may take a moment to release it.
_REPORTED = ("report.html", IMPORTANCES, PAIRS, TESTED)
_LAST_STAGE = (METRICS, *_REPORTED, "units.json")
_SEARCHED = (SEARCH_CHECKPOINT, STRUCTURE, "groups.json")
_RESULTS = (*_LAST_STAGE, "last.ckpt", "model.ckpt", MEMBERS, MOLECULES, *_SEARCHED)
# Files move in this order, so that what is left at any moment never passes for a finished run.
_OF_EVERY_RUN = (*_RESULTS, ERROR, "logs/metrics.csv", "logs/hparams.yaml", SPEC)
HYDRA_FILES = tuple(f".hydra/{name}.yaml" for name in ("config", "hydra", "overrides"))
_ALL = ("train.log", "search.log", *HYDRA_FILES, NEXT_SPEC, *_OF_EVERY_RUN)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunFolder:
    """The folder that a run writes to. A user's own files may be in it too.

    Args:
        held: Whether this process, or the one that started it, has already locked the folder.
    """

    path: Path
    held: bool = False

    @contextmanager
    def claimed(
        self,
        spec: RunSpec,
        resume: bool,
        explain: Callable[[BaseException], str] = in_short,
        also_writes: Sequence[str] = (),
    ) -> Iterator["RunFolder"]:
        """Lock the folder and make room for a run. If the run fails, record why.

        An earlier run is moved aside at once. It is put back if the new one fails before its
        settings and data have been accepted.

        Args:
            resume: Whether to continue the run that is there.
            explain: Turns an error into the text of `error.txt`.
            also_writes: The names of the files that the caller writes beside the run's.

        Raises:
            InputError: If the run would replace a file that no run wrote, or the folder is in use.
        """
        if self.held:
            yield self
            return
        with locked(self.path):
            names, own = {*_OF_EVERY_RUN, *also_writes}, self.own_files()
            self._require_free(names - own)
            aside, own_before = self._make_room(spec, resume, own), own
            record_run_files(self.path, own := own | names)
            try:
                if aside:
                    log.info("The files of the run that was here are now in %s.", aside)
                # Save the spec now, so that a run killed during its imports can be resumed.
                if not (resume and self.existing(SPEC)):
                    spec.save(self.path)
                (self.path / ERROR).unlink(missing_ok=True)
                yield replace(self, held=True)
            except Exception as error:
                if aside and not self._has_started(spec):
                    self._put_back(aside, own)
                    own = own_before
                elif not (resume and self.existing(METRICS)):
                    with suppress(OSError), atomic_write(self.path / ERROR) as file:
                        file.write(f"{explain(error)}\n".encode())
                raise
            finally:
                with suppress(OSError):
                    record_run_files(self.path, filter(self.existing, own))

    def own_files(self) -> set[str]:
        """Give the names of the files here that a run wrote."""
        if (recorded := run_files(self.path)) is not None:
            return recorded
        try:  # A run whose folder was copied without its receipt is known by its spec.
            reported = RunSpec.load(self.path).settings.get("report", True)
        except InputError:
            return set()
        return {
            name for name in _ALL if self.existing(name) and (reported or name not in _REPORTED)
        }

    def move_to(self, target: Path, own: set[str]) -> None:
        """Move a run's files, whose names are `own`, to a new folder."""
        names = [name for name in _ALL if name in own and self.existing(name)]
        record_run_files(target, names)
        move_files(names, self.path, target)
        for name in ("logs", ".hydra"):
            with suppress(OSError):  # It may hold a user's files.
                (self.path / name).rmdir()

    def latest(self) -> RunSpec:
        """Load the spec of the last run that was requested here."""
        waiting = self.existing(NEXT_SPEC) and run_files(self.path) is None
        return RunSpec.load(self.path, NEXT_SPEC if waiting else SPEC)

    def started(self) -> RunSpec | None:
        """Load the spec of the run that is here, if that run got as far as reading its data."""
        return found if self.existing(SPEC) and (found := self.latest()).rows else None

    def start(self, spec: RunSpec, earlier: RunSpec | None) -> None:
        """Record that the run has read its data, and clear what a killed run left half written."""
        for name in _OF_EVERY_RUN:
            remove_partial(self.path, f"{name}.")
        if not earlier or (earlier.settings and earlier.command != spec.command):
            spec.save(self.path)

    def make_room_for_results(self) -> None:
        """Move aside what a resumed run will write again, since a user may have changed it."""
        if again := list(filter(self.existing, _LAST_STAGE)):
            move_files(again, self.path, aside := next_aside(self.path))
            log.info("These are now in %s: %s.", aside, short_list(again))

    def existing(self, name: str) -> Path | None:
        """Give the path of this file of the folder, or `None` if it does not exist."""
        return self.path / name if (self.path / name).exists() else None

    def metrics(self) -> dict[str, float] | None:
        """Load `metrics.json`. A run writes it last, so `None` means that it has not finished."""
        if not (path := self.existing(METRICS)):
            return None
        try:
            metrics = json.loads(path.read_bytes())
            if all(isinstance(value, int | float) for value in metrics.values()):
                return dict(metrics)
        except (AttributeError, ValueError):
            pass
        raise InputError(f"{path} is damaged. Delete it, and resume the run.")

    def _require_free(self, names: set[str]) -> None:
        if taken := sorted(name for name in names if holds_something(self.path / name)):
            raise InputError(
                f"{self.path} holds {short_list(taken)}, which no run wrote and this one would "
                "replace. Give the run another folder, or move that away."
            )

    def _make_room(self, spec: RunSpec, resume: bool, own: set[str]) -> Path | None:
        """Move the earlier run aside unless the new one resumes it, and return where it went."""
        earlier, copied = self.started() if resume else None, list[str]()
        if earlier and (earlier.command, spec.command) == ("search", "train"):
            copied = [SPEC, *_SEARCHED]  # A training carries on from a search, with its structure.
        elif earlier or not any(self.existing(name) for name in own.intersection(_RESULTS)):
            return None
        elif given := spec.settings.get("structure"):
            is_here = Path(spec.cwd, Path(str(given)).expanduser()).resolve()
            copied = [STRUCTURE] * (is_here == (self.path / STRUCTURE).resolve())
        self.move_to(aside := next_aside(self.path), own)
        for name in filter(RunFolder(aside).existing, copied):
            shutil.copy2(aside / name, self.path / name)
        return aside

    def _has_started(self, spec: RunSpec) -> bool:
        found = self.started()
        return found is not None and found.command == spec.command

    def _put_back(self, aside: Path, own: set[str]) -> None:
        log.info("This run was refused, so the earlier one is back in %s.", self.path)
        for name in filter(self.existing, own):
            (self.path / name).unlink()
        move_files(reversed(_ALL), aside, self.path)
        for name in ("logs", ".hydra"):
            with suppress(OSError):
                (aside / name).rmdir()
        shutil.rmtree(aside / RECEIPTS)
        with suppress(OSError):
            aside.rmdir()
            aside.parent.rmdir()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other runs and sweeps out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    if holds_something(folder / _LOCK):  # Locking would empty it.
        raise InputError(f"{folder} holds a {_LOCK} that no run wrote. Give another folder.")
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=_PATIENCE)
    except Timeout as error:
        raise InputError(f"Another process is running in {folder}. Stop it first.") from error
    with lock:
        yield


def next_aside(folder: Path) -> Path:
    """Give the first of `earlier_runs/1`, `earlier_runs/2`, ... that does not exist yet."""
    places = (folder / EARLIER / str(number) for number in count(1))
    return next(place for place in places if not place.exists())


def require_not_of_a_run(output: Path | str) -> None:
    """Raise if an output has a name that a run in the same folder has written, or may write."""
    output = Path(output).expanduser().resolve()
    if output.name in _OF_EVERY_RUN and output.with_name(SPEC).exists():
        raise InputError(f"{output} is one of a run's own files. Give the output another name.")
