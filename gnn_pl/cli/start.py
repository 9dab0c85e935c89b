"""Starting a training or a search before torch is imported: its config, folder and threads."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from shlex import quote
from typing import Any

import psutil
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

from gnn_pl.cli.imports import import_heavy
from gnn_pl.cli.messages import explain
from gnn_pl.cli.resume import resumed_spec
from gnn_pl.cli.settings import check_run_keys, plain, require_known_classes
from gnn_pl.cli.torchrun import is_follower, under_torchrun
from gnn_pl.core.errors import InputError
from gnn_pl.core.files import atomic_write
from gnn_pl.runs.folder import HYDRA_FILES, RunFolder
from gnn_pl.runs.resolve import resolve_config
from gnn_pl.runs.spec import RunSpec


@dataclass
class JobRequest:
    """All that a job needs, in plain values that can be sent to another process."""

    spec: RunSpec
    settings: dict[str, Any]
    folder: RunFolder
    logging: dict[str, Any]


def start_job(resume: bool | str | None) -> float:
    """Resolve the current Hydra job's config, claim its folder, and run it."""
    job = _job_request(resume)
    _share_cores()
    with ExitStack() as stack:
        if not is_follower():
            own_files = f"{job.spec.command}.log", *HYDRA_FILES
            claim = job.folder.claimed(job.spec, job.settings["resume"], explain, own_files)
            job.folder = stack.enter_context(claim)
            stack.enter_context(_explain_how_to_resume(job))
            if not (job.settings["resume"] and job.folder.started()):
                _save_config(job)
        check_run_keys(job.settings, job.spec.typed)
        with chdir(job.spec.cwd):
            return float(import_heavy("gnn_pl.cli.job").run_job(job))


def _job_request(resume: bool | str | None) -> JobRequest:
    hydra = HydraConfig.get()
    folder, sweep = Path(hydra.runtime.output_dir), hydra.mode == RunMode.MULTIRUN
    if sweep and under_torchrun():
        raise InputError("A sweep cannot run under torchrun. Use trainer=ddp without torchrun.")
    resumed = None if resume is False else RunFolder(folder)
    search_path = [o for o in hydra.overrides.hydra if o.startswith("hydra.searchpath=")]
    overrides, loader = (
        [*hydra.overrides.task, *search_path],
        GlobalHydra.instance().config_loader(),
    )
    spec = resolve_config(str(hydra.job.config_name), overrides, resumed=resumed, loader=loader)
    settings = plain(OmegaConf.create(spec.settings))
    if isinstance(resume, str):
        spec, asked = resumed_spec(spec), settings
        settings = plain(OmegaConf.create(spec.settings)) | {"resume": True}
        # This comes after interpolation, which could have turned a string into a class's name.
        require_known_classes(settings, "Repeat its whole command, with resume=RUN.", asked)
    if settings["resume"] is None:  # A job that Slurm has requeued resumes by itself.
        settings["resume"] = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    if sweep and (settings.get("logger") or {}).get("group", "") is None:
        name = "-".join(Path(hydra.sweep.dir).parts[-2:])
        settings["logger"]["group"] = spec.settings["logger"]["group"] = name
    if not Path(spec.cwd).is_dir():
        spec = replace(spec, cwd=str(Path.cwd()))
    return JobRequest(spec, settings, RunFolder(folder), plain(hydra.job_logging))


def _share_cores() -> None:
    """Limit a job's threads under submitit, which unlike joblib lets each job take all cores."""
    hydra = HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN and "cpus_per_task" in hydra.launcher:
        os.environ.setdefault("OMP_NUM_THREADS", str(hydra.launcher.cpus_per_task or 1))
    # OpenMP's threads spin while they wait for each other. That saves time on a quiet machine, but
    # on a busy one it keeps the awaited thread off the core. torch reads this once, on import.
    if "torch" not in sys.modules and psutil.cpu_percent(0.1) > 50:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


@contextmanager
def _explain_how_to_resume(job: JobRequest) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if stop := _causing_signal(error):
            command = f"gnn-{job.spec.command} resume={quote(str(job.folder.path))}"
            if under_torchrun():
                command = f"on each node, add hydra.run.dir={job.folder.path} resume=true"
            print(f"\nStopped. To resume: {command}", file=sys.stderr)
            sys.exit(128 + stop)
        raise


def _save_config(job: JobRequest) -> None:
    """Write `.hydra/`. Hydra would do so before the folder is locked, perhaps over a live run."""
    hydra = HydraConfig.get()
    contents = job.spec.settings, {"hydra": hydra}, hydra.overrides.task
    for name, content in zip(HYDRA_FILES, contents, strict=True):
        with atomic_write(job.folder.path / name) as file:
            file.write(OmegaConf.to_yaml(content).encode())


def _causing_signal(error: BaseException | None) -> int | None:
    """Find the signal that caused an error. Lightning turns Ctrl-C and SIGTERM into plain exits."""
    while error:
        if isinstance(error, KeyboardInterrupt):
            return signal.SIGINT
        if type(error).__name__ == "SIGTERMException":
            return signal.SIGTERM
        error = error.__context__
    return None
