"""The record that ends a report: how the model was made, from what data, and when."""

import platform
import shlex
from datetime import UTC, datetime
from importlib.metadata import version

from torch import nn

from gnn_pl.data.module import DataModule
from gnn_pl.methods.base import method_of
from gnn_pl.nn.ensemble import members_of
from gnn_pl.runs.config import GROUPS, options
from gnn_pl.runs.spec import INCIDENTAL, RunSpec, flat, is_under, written

_PACKAGES = "gnn-pl", "torch", "pytorch-lightning", "scikit-learn", "numpy"


def record_of(spec: RunSpec, data: DataModule, network: nn.Module) -> dict[str, str]:
    """Describe a finished training, as headings with their text."""
    task, first = data.train.task, members_of(network)[0]
    link = "softmax" if task.has_classes else "logistic" if task.kind == "labels" else "identity"
    if getattr(first, "link", None) is not None:
        link = "logarithm, so that effects multiply"
    record = {
        "Target": f"{', '.join(task.target_columns)} ({task.kind})",
        "Data": f"{data.title}, with the fingerprint {spec.rows}",
        "Split": data.split_summary(),
        "Link": link,
    }
    record |= method_of(network).describe(first)
    packages = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    return record | {
        "Command": command_of(spec),
        "Seed": str(spec.settings.get("seed", 0)),
        "Versions": f"Python {platform.python_version()}, {packages}",
        "Date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }


def command_of(spec: RunSpec) -> str:
    """Write the command that has the run's settings, whether it came from one or from Python."""
    chosen = (g for g in GROUPS if g in spec.typed and spec.choices.get(g) in options(g))
    words = [f"{group}={spec.choices[group]}" for group in chosen]
    typed = tuple(key for key in spec.typed if key not in GROUPS)
    for key, value in flat(spec.settings).items():
        if is_under(key, typed) and not is_under(key, INCIDENTAL) and value is not None:
            words.append(f"{'++' * (key.count('.') > 1)}{key}={written(value)}")
    return shlex.join([f"gnn-{spec.command}", *words])
