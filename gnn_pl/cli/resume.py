"""`resume=RUN`: taking a job's settings from the folder of the run that it resumes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from gnn_pl.cli.arguments import key_of, quoted, unquoted
from gnn_pl.cli.torchrun import under_torchrun
from gnn_pl.core.errors import InputError
from gnn_pl.runs.config import merged, options, top_level_defaults
from gnn_pl.runs.folder import RunFolder
from gnn_pl.runs.spec import RunSpec


def with_resume(overrides: Sequence[str], is_sweep: bool) -> list[str]:
    """Add the overrides that make Hydra use the folder that `resume=RUN` names, if there is one."""
    named = [o.partition("=")[2] for o in overrides if key_of(o) == "resume"]
    if not named or named[-1].lower() in ("true", "false", "null"):
        return list(overrides)
    if (text := unquoted(named[-1])) is None or is_sweep:
        raise InputError(f"resume=RUN takes one run, without -m. {_how_to_resume_a_sweep('SWEEP')}")
    folder = Path(text).expanduser().absolute()
    if under_torchrun() and not folder.exists():
        raise InputError(
            f"This node has no {folder}. Repeat the run's command on every node, with "
            "hydra.run.dir=RUN resume=true."
        )
    if (folder / "multirun.yaml").exists():
        raise InputError(
            f"{folder} holds a sweep, and not one run. {_how_to_resume_a_sweep(str(folder))}"
        )
    spec, typed = RunFolder(folder).latest(), set(map(key_of, overrides))
    if not spec.settings:
        raise InputError(
            f"{folder} records no settings. Resume it from Python, where it was started."
        )
    # With the run's own choices, Hydra knows the keys that the user may repeat.
    choices = [
        f"{group}={name}"
        for group, name in spec.choices.items()
        if group not in typed and name in options(group)
    ]
    path = quoted(str(folder))
    fixed = f"resume={path}", f"hydra.run.dir={path}", "hydra.mode=RUN"
    return [*choices, *overrides, *fixed]


def _how_to_resume_a_sweep(folder: str) -> str:
    return f"To resume a sweep, repeat its command with hydra.sweep.dir={folder} resume=true."


def resumed_spec(asked: RunSpec) -> RunSpec:
    """Return the stored run's spec. Raise if the user has typed a setting that would change it."""
    folder = Path(asked.settings["resume"])
    found = RunFolder(folder).latest()
    # Add the keys that are newer than the run. A folder must never choose what is imported.
    stored: Any = merged(top_level_defaults(), found.settings) | {"imports": []}
    config, choices = OmegaConf.create(stored), dict(found.choices)
    for key in asked.typed:
        value: Any = asked.settings
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if key in ("data_dir", "cache_dir") and value:
            value = str(Path(value).expanduser().absolute())  # The job moves to the run's `cwd`.
        if key in choices and choices[key] == asked.choices[key]:
            continue
        if key in choices:
            choices[key] = asked.choices[key]
        OmegaConf.update(config, key, value, merge=False)
    settings: Any = OmegaConf.to_container(config)
    wanted = replace(
        found,
        command=asked.command,
        settings=settings,
        choices=choices,
        typed=[*found.typed, *(key for key in asked.typed if key not in found.typed)],
    )
    wanted.require_same(found, f"The run in {folder}", "resume=RUN needs no other settings.")
    return wanted
