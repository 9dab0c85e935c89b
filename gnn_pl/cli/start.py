"""What happens to a training or a search before torch is imported: its folder, record and cores."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from shlex import quote
from typing import Any

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from gnn_pl import record as records
from gnn_pl.cli.imports import import_heavy
from gnn_pl.cli.messages import explain
from gnn_pl.cli.resume import resumed
from gnn_pl.cli.settings import GROUPS, plain, require_known_classes, typed_keys
from gnn_pl.errors import InputError
from gnn_pl.files import write_whole
from gnn_pl.record import Record

_PATIENCE = 5  # Seconds. A process that was just killed may take a moment to go.


@dataclass
class Job:
    """All that a job needs, in plain values that can be sent to another process."""

    record: Record
    settings: dict[str, Any]
    folder: Path
    logging: dict[str, Any]


def start_job(config: DictConfig) -> float:
    job = _describe(config)
    _share_cores()
    with nullcontext() if is_follower() else _claimed(job), chdir(job.record.cwd):
        return float(import_heavy("gnn_pl.cli.job").run_job(job))


def is_follower() -> bool:
    """Whether torchrun started this process as other than the first, which alone writes files."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0"


def _describe(config: DictConfig) -> Job:
    hydra = HydraConfig.get()
    folder, sweep = Path(hydra.runtime.output_dir), hydra.mode == RunMode.MULTIRUN
    if sweep and "TORCHELASTIC_RUN_ID" in os.environ:
        raise InputError("A sweep cannot run under torchrun. Use trainer=ddp without torchrun.")
    written: Any = OmegaConf.to_container(config)
    groups = *GROUPS, "contender"
    choices = {group: name for group, name in hydra.runtime.choices.items() if group in groups}
    typed = typed_keys(hydra.overrides.task)
    record = Record(str(hydra.job.config_name), written, choices, typed, str(Path.cwd()))
    settings: dict[str, Any]
    if isinstance(config.resume, str):
        record = resumed(record)
        settings = plain(OmegaConf.create(record.settings)) | {"resume": True}
        # After interpolation, which could have made a class of a string.
        require_known_classes(settings, "Repeat its whole command, with resume=RUN.", plain(config))
    else:
        settings = plain(config)
    if settings["resume"] is None:  # A job that Slurm has put back in the queue carries on.
        settings["resume"] = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    if sweep and (settings.get("logger") or {}).get("group", "") is None:
        name = "-".join(Path(hydra.sweep.dir).parts[-2:])
        settings["logger"]["group"] = record.settings["logger"]["group"] = name
    if not Path(record.cwd).is_dir():
        record = replace(record, cwd=str(Path.cwd()))
    return Job(record, settings, folder, plain(hydra.job_logging))


def _share_cores() -> None:
    """joblib divides the cores among its workers. submitit leaves each job to take them all."""
    hydra = HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN and "cpus_per_task" in hydra.launcher:
        os.environ.setdefault("OMP_NUM_THREADS", str(hydra.launcher.cpus_per_task or 1))


@contextmanager
def _claimed(job: Job) -> Iterator[None]:
    """Keep others out of the folder, and leave in it why the job failed, if it does."""
    lock, note = FileLock(job.folder / ".lock"), job.folder / records.ERROR
    try:
        lock.acquire(timeout=_PATIENCE)
    except Timeout as error:
        raise InputError(f"Another process is running in {job.folder}. Stop it first.") from error
    try:
        # At once, so that a job killed while it imports can be resumed. An earlier run's record
        # stays until this job has passed its checks.
        if not (job.folder / records.NAME).exists():
            job.record.save(job.folder)
        note.unlink(missing_ok=True)
        yield
    except BaseException as error:
        if stop := _signal_behind(error):
            command = f"gnn-{job.record.command} resume={quote(str(job.folder))}"
            print(f"\nStopped. To carry on: {command}", file=sys.stderr)
            sys.exit(128 + stop)
        with suppress(OSError), write_whole(note) as file:
            file.write(f"{explain(error)}\n".encode())
        raise
    finally:
        lock.release()


def _signal_behind(error: BaseException | None) -> int | None:
    """Lightning turns Ctrl-C into an exit with 1, and SIGTERM into one with 0, as if finished."""
    while error:
        if isinstance(error, KeyboardInterrupt):
            return signal.SIGINT
        if type(error).__name__ == "SIGTERMException":
            return signal.SIGTERM
        error = error.__context__
    return None
