"""Finding the jobs beneath some folders, whether or not they finished."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gnn_pl.core.errors import InputError
from gnn_pl.core.files import ERROR, SPEC
from gnn_pl.runs.folder import EARLIER, RunFolder
from gnn_pl.runs.spec import RunSpec, written

# Runs that differ only in these repeat one experiment. Two groups are paired by them.
REPEATS = ("seed", "data.split_seed", "data.fold")


@dataclass
class Job:
    """One run of a sweep.

    Args:
        values: Each setting as text, in command-line syntax. Null settings are left out.
        typed, rows: The keys that the user set explicitly, and a fingerprint of the data.
        problem: Why the job is left out of the summary.
    """

    folder: Path
    values: dict[str, str] = field(default_factory=dict)
    typed: Sequence[str] = ()
    rows: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    problem: str | None = None

    def values_of(self, keys: Sequence[str]) -> tuple[str, ...]:
        """Return the values of these settings."""
        return tuple(self.values.get(key, "1" if key == "data version" else "null") for key in keys)


def find_jobs(folders: Sequence[Path]) -> list[Job]:
    """Read every run beneath the folders, and mark those that duplicate an earlier one."""
    jobs = [_read(path) for path in dict.fromkeys(p for f in folders for p in _run_folders(f))]
    _mark_data_versions([job for job in jobs if job.rows])
    seen: dict[frozenset[tuple[str, str]], Job] = {}
    for job in jobs:
        if job.problem:
            continue
        # The same seed twice is not an independent sample, and would understate the variance.
        if (first := seen.setdefault(frozenset(job.values.items()), job)) != job:
            job.problem = f"It repeats {first.folder}, with the same settings and seed."
    return jobs


def _run_folders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give runs the folder of a sweep.")
    found = []
    for path, inner, files in os.walk(folder):
        # Hydra makes a job's folder before the job can write anything.
        if SPEC in files or ".hydra" in inner:
            found.append(Path(path))
        current = (name for name in inner if name[0] != "." and name != EARLIER)
        inner[:] = sorted(current, key=lambda name: name.zfill(40))
    if not found:
        raise InputError(f"{folder} holds no runs. Give runs the folder of a sweep.")
    return found


def _read(folder: Path) -> Job:
    job = Job(folder)
    try:
        spec = RunSpec.load(folder)
        values = {"command": spec.command} | spec.values()
        job.values = {key: written(value) for key, value in values.items() if value is not None}
        if not spec.settings:  # Release 0.1 recorded none from Python, so no two count as repeats.
            job.values["folder"] = str(folder)
        job.typed, job.rows = spec.typed, spec.rows
        job.metrics = RunFolder(folder).metrics() or {}
    except InputError as error:
        job.problem = str(error)
    if not job.metrics and not job.problem:
        note = folder / ERROR
        unfinished = f"It has not finished. If it has stopped, carry on with resume={folder}."
        job.problem = note.read_text("utf-8", "replace").strip() if note.exists() else unfinished
    return job


def _mark_data_versions(jobs: Sequence[Job]) -> None:
    """Add a `data version` setting to runs whose data file changed under the same config."""
    versions: dict[tuple[tuple[str, str], ...], list[str | None]] = {}
    for job in jobs:
        settings = tuple(sorted(v for v in job.values.items() if v[0].split(".")[0] == "data"))
        known = versions.setdefault(settings, [])
        known += [job.rows] * (job.rows not in known)
        if version := known.index(job.rows):
            job.values["data version"] = str(version + 1)
