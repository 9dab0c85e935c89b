"""Migrating the content of a `run.json` to the current version."""

import re
from typing import Any

SPEC_VERSION = 2
# Up to release 0.2, a run that was about to replace the one in its folder wrote its spec here.
NEXT_SPEC = "next.json"

# Version 1 named public classes by their modules, such as gnn_pl.data.embedded.Toy.
_PUBLIC_CLASS = re.compile(r"gnn_pl\.(?:data|networks|search|training)\.[\w.]+\.(\w+)")
_MOVED = {
    "pytorch_lightning.loggers.CSVLogger": "gnn_pl.lightning.tracking.CSVLog",
    "gnn_pl.report.toy.ToyFigures": "gnn_pl.methods.group.toy_figures.ToyFigures",
    "gnn_pl.report.tracking.wandb_logger": "gnn_pl.lightning.tracking.wandb_logger",
    "gnn_pl.training.callbacks.TrainingProgress": "gnn_pl.lightning.progress.TrainingProgress",
}


def migrate_spec(content: dict[str, Any]) -> dict[str, Any]:
    """Give the fields of a `RunSpec` as the current version has them."""
    content = content | {"settings": _with_current_targets(content.get("settings", {}))}
    return content if content.pop("format_version") > 1 else content | {"revision": 1}


def current_target(target: str) -> str:
    """Give the import path that a stored `_target_` has today.

    >>> current_target("gnn_pl.data.embedded.Digits"), current_target("my_lab.Digits")
    ('gnn_pl.Digits', 'my_lab.Digits')
    """
    if public := _PUBLIC_CLASS.fullmatch(target := _MOVED.get(target, target)):
        return f"gnn_pl.{public[1]}"
    return target


def _with_current_targets(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {
        key: current_target(value) if key == "_target_" else _with_current_targets(value)
        for key, value in settings.items()
    }
