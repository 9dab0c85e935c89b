"""What happens to a training or a search before torch is imported: its folder, spec and cores."""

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
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from gnn_pl.cli.arguments import typed_keys
from gnn_pl.cli.implied import with_implied
from gnn_pl.cli.imports import import_heavy
from gnn_pl.cli.messages import explain
from gnn_pl.cli.resume import resumed
from gnn_pl.cli.settings import plain, require_known_classes
from gnn_pl.core.errors import InputError
from gnn_pl.core.files import atomic_write
from gnn_pl.runs.defaults import GROUPS
from gnn_pl.runs.folder import HYDRA_FILES, RunFolder
from gnn_pl.runs.spec import RunSpec


@dataclass
class Job:
    """All that a job needs, in plain values that can be sent to another process."""

    spec: RunSpec
    settings: dict[str, Any]
    folder: RunFolder
    logging: dict[str, Any]


def start_job(config: DictConfig) -> float:
    config, chosen = with_implied(config)
    job = _describe(config, chosen)
    _share_cores()
    with ExitStack() as stack:
        if not is_follower():
            own_files = f"{job.spec.command}.log", *HYDRA_FILES
            claim = job.folder.claimed(job.spec, job.settings["resume"], explain, own_files)
            job.folder = stack.enter_context(claim)
            stack.enter_context(_stopping_with_a_cure(job))
            if not (job.settings["resume"] and job.folder.started()):
                _save_config(config, job.folder.path)
        with chdir(job.spec.cwd):
            return float(import_heavy("gnn_pl.cli.job").run_job(job))


def is_follower() -> bool:
    """Whether torchrun started this process as other than the first, which alone writes files."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0"


def _describe(config: DictConfig, chosen: dict[str, str]) -> Job:
    hydra = HydraConfig.get()
    folder, sweep = Path(hydra.runtime.output_dir), hydra.mode == RunMode.MULTIRUN
    if sweep and "TORCHELASTIC_RUN_ID" in os.environ:
        raise InputError("A sweep cannot run under torchrun. Use trainer=ddp without torchrun.")
    written: Any = OmegaConf.to_container(config)
    groups = *GROUPS, "contender"
    choices = {group: name for group, name in hydra.runtime.choices.items() if group in groups}
    choices |= chosen
    typed = typed_keys(hydra.overrides.task)
    spec = RunSpec(str(hydra.job.config_name), written, choices, typed, str(Path.cwd()))
    settings: dict[str, Any]
    if isinstance(config.resume, str):
        spec = resumed(spec)
        settings = plain(OmegaConf.create(spec.settings)) | {"resume": True}
        # After interpolation, which could have made a class of a string.
        require_known_classes(settings, "Repeat its whole command, with resume=RUN.", plain(config))
    else:
        settings = plain(config)
    if settings["resume"] is None:  # A job that Slurm has put back in the queue carries on.
        settings["resume"] = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    if sweep and (settings.get("logger") or {}).get("group", "") is None:
        name = "-".join(Path(hydra.sweep.dir).parts[-2:])
        settings["logger"]["group"] = spec.settings["logger"]["group"] = name
    if not Path(spec.cwd).is_dir():
        spec = replace(spec, cwd=str(Path.cwd()))
    return Job(spec, settings, RunFolder(folder), plain(hydra.job_logging))


def _share_cores() -> None:
    """joblib divides the cores among its workers. submitit leaves each job to take them all."""
    hydra = HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN and "cpus_per_task" in hydra.launcher:
        os.environ.setdefault("OMP_NUM_THREADS", str(hydra.launcher.cpus_per_task or 1))
    # OpenMP's threads spin while they wait for each other. That saves a tenth on a quiet machine,
    # and on a busy one keeps the awaited thread off the core. It is settled when torch is imported.
    if "torch" not in sys.modules and psutil.cpu_percent(0.1) > 50:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


@contextmanager
def _stopping_with_a_cure(job: Job) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if stop := _signal_behind(error):
            command = f"gnn-{job.spec.command} resume={quote(str(job.folder.path))}"
            print(f"\nStopped. To carry on: {command}", file=sys.stderr)
            sys.exit(128 + stop)
        raise


def _save_config(config: DictConfig, folder: Path) -> None:
    """As Hydra would have, but only once the folder is ours: it may hold a run that is going on."""
    hydra = HydraConfig.get()
    contents = config, {"hydra": hydra}, hydra.overrides.task
    for name, content in zip(HYDRA_FILES, contents, strict=True):
        with atomic_write(folder / name) as file:
            file.write(OmegaConf.to_yaml(content).encode())


def _signal_behind(error: BaseException | None) -> int | None:
    """Lightning turns Ctrl-C into an exit with 1, and SIGTERM into one with 0, as if finished."""
    while error:
        if isinstance(error, KeyboardInterrupt):
            return signal.SIGINT
        if type(error).__name__ == "SIGTERMException":
            return signal.SIGTERM
        error = error.__context__
    return None
