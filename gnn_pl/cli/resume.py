"""`resume=RUN`: taking a job's settings from the folder of the run that it carries on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import OmegaConf

from gnn_pl.cli.settings import CONF, parse, typed_keys, with_overrides
from gnn_pl.errors import InputError
from gnn_pl.record import Record


def with_resume(arguments: Sequence[str]) -> list[str]:
    """The command line, with what makes Hydra use the folder that `resume` names, if any."""
    named = [o for o in parse(arguments) if o.key_or_group == "resume"]
    if not named or isinstance(named[-1].value(), bool | None):
        return list(arguments)
    if named[-1].is_sweep_override() or {"-m", "--multirun"} & set(arguments):
        raise InputError(f"resume=RUN takes one run, without -m. {_sweep_cure('SWEEP')}")
    # As typed: a folder named 007 is not the number 7.
    text = str(named[-1].input_line).partition("=")[2]
    value = named[-1].value()
    folder = Path(value if isinstance(value, str) else text).expanduser().absolute()
    if (folder / "multirun.yaml").exists():
        raise InputError(f"{folder} holds a sweep, and not one run. {_sweep_cure(str(folder))}")
    record, typed = Record.load(folder), typed_keys(arguments)
    # With the run's own choices, Hydra knows the keys that the user may repeat.
    choices = [
        f"{group}={name}"
        for group, name in record.choices.items()
        if group not in typed and name in [path.stem for path in CONF.glob(f"{group}/*.yaml")]
    ]
    path = QuotedString(str(folder), Quote.single).with_quotes()
    fixed = f"resume={path}", f"hydra.run.dir={path}", "hydra.output_subdir=null", "hydra.mode=RUN"
    return with_overrides(arguments, fixed, first=choices)


def _sweep_cure(folder: str) -> str:
    return f"To resume a sweep, repeat its command with hydra.sweep.dir={folder} resume=true."


def resumed(asked: Record) -> Record:
    """The run's own record. What the user has typed must agree with it, or be incidental."""
    folder = Path(asked.settings["resume"])
    found = Record.load(folder)
    config, choices = OmegaConf.create(found.settings), dict(found.choices)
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
    wanted = replace(found, command=asked.command, settings=settings, choices=choices)
    wanted.require_same(found, f"The run in {folder}", "resume=RUN needs no other settings.")
    return wanted
