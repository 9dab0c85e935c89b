"""`Job`: a run's resolved config with the objects that it names. Each stage reads one of these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from gnn_pl.core.errors import require, require_count, require_flag
from gnn_pl.data.module import DataModule
from gnn_pl.methods.catalog import NetworkFactory
from gnn_pl.methods.search import Search
from gnn_pl.nn.rules import Rule
from gnn_pl.runs.config import Settings, merged, top_level_defaults
from gnn_pl.runs.folder import RunFolder
from gnn_pl.runs.spec import RunSpec


@dataclass(kw_only=True)
class Job:
    """One attempt at a run, from a command or from Python.

    Args:
        spec: What `run.json` records.
        settings: The same config, with its interpolations resolved.
        network, rule: `None` for a job that only searches.
        folder: `None` if no file is written, as on every rank but the first.
        progress: Whether the search shows a progress bar.
        data_recipe: The recipe's changes to a `data` object that the user built. Training applies
            them to its own copy.
        logs_settings: Whether the job itself must send its settings to the logger.

    Attributes:
        earlier: The spec of the run in `folder` that this job resumes, if any.
    """

    spec: RunSpec
    settings: Settings
    data: DataModule
    search: Search | None
    network: NetworkFactory | None = None
    rule: Rule | None = None
    callbacks: Sequence[Callback] = ()
    logger: Logger | None = None
    folder: RunFolder | None = None
    progress: bool = True
    data_recipe: Settings = field(default_factory=dict)
    logs_settings: bool = False

    def __post_init__(self) -> None:
        self.settings = merged(top_level_defaults(), self.settings)  # A user may delete a key.
        self.max_inputs = (self.settings.get("search") or {}).get("max_inputs")
        check_run_settings(self.settings | {"max_inputs": self.max_inputs})
        self.earlier = self.folder.started() if self.folder and self.settings["resume"] else None
        revision = (self.earlier or self.spec).revision
        self.spec = replace(self.spec, rows=None, revision=revision)

    @property
    def path(self) -> Path | None:
        """The path of `folder`."""
        return self.folder.path if self.folder else None


def check_run_settings(settings: Mapping[str, Any]) -> None:
    """Raise for a bad value among the settings that `Run` takes as arguments."""
    seed, ensemble = settings["seed"], settings["ensemble"]
    require_count("seed", seed, least=0)
    require(seed < 2**32, "seed", seed, "below 2**32")
    if settings["max_inputs"] is not None:
        require_count("search.max_inputs", settings["max_inputs"])
    if ensemble is not None:
        require_count("ensemble", ensemble)
        require(ensemble <= 100, "ensemble", ensemble, "at most 100")
    if settings["mend"] is not None:
        require_flag("mend", settings["mend"])
    for name in ("shuffle_structure", "report", "resume"):
        require_flag(name, settings[name])
