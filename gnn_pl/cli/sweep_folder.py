"""Claiming a sweep's folder before Hydra writes to it."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from gnn_pl.cli.messages import USER_ERRORS, explain
from gnn_pl.core.errors import InputError
from gnn_pl.core.overwrite_guard import holds_something, move_files
from gnn_pl.runs.folder import RunFolder, locked, next_aside

LOCKS = ExitStack()  # The command closes it. Hydra calls no callback when a sweep fails.
_CONFIG, _OPTUNA_RESULTS = "multirun.yaml", "optimization_results.yaml"


class SweepFolder(Callback):
    """Locks the folder, and moves an earlier sweep aside whole unless the new one resumes it."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        folder = Path(config.hydra.sweep.dir).absolute()
        written: Any = OmegaConf.to_container(config.hydra.sweep)
        # Jobs in folders that are named after their settings are meant to join earlier ones.
        replaces_jobs = not config.resume and written["subdir"] == "${hydra.job.num}"
        try:
            LOCKS.enter_context(locked(folder))
            _make_room(folder, replaces_jobs)
        except USER_ERRORS as error:  # Hydra would turn anything but an exit into a warning.
            sys.exit(f"Error: {explain(error)}")


def _make_room(folder: Path, replaces_jobs: bool) -> None:
    if not (
        taken := [name for name in (_CONFIG, _OPTUNA_RESULTS) if holds_something(folder / name)]
    ):
        return
    if not _is_sweep_config(folder / _CONFIG):
        raise InputError(
            f"{folder} holds {taken[0]}, which no sweep of ours wrote. Give the sweep another "
            "folder, or move that file."
        )
    aside = next_aside(folder)
    jobs = [RunFolder(path) for path in folder.iterdir() if path.name.isdecimal() and path.is_dir()]
    with ExitStack() as held:
        jobs = [job for job in jobs if replaces_jobs and job.own_files()]
        for job in jobs:  # A job may have outlived its sweep.
            held.enter_context(locked(job.path))
        for job in jobs:
            job.move_to(aside / job.path.name, job.own_files())
    move_files(taken, folder, aside)
    if jobs:
        print(f"The files of the sweep that was here are now in {aside}.")


def _is_sweep_config(path: Path) -> bool:
    try:
        command = yaml.safe_load(path.read_bytes())["hydra"]["job"]["config_name"]
        return command in ("train", "search")
    except (OSError, LookupError, TypeError, yaml.YAMLError):
        return False
