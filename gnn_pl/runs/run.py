"""`Run`: a whole run from Python. It goes through the same stages as the commands."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from gnn_pl.core.errors import require
from gnn_pl.data.module import DataModule
from gnn_pl.inference.model import TrainedModel
from gnn_pl.lightning.progress import TrainingProgress
from gnn_pl.lightning.tracking import CSVLog
from gnn_pl.methods.catalog import NetworkFactory
from gnn_pl.methods.search import Search
from gnn_pl.nn.rules import Rule
from gnn_pl.runs import stages
from gnn_pl.runs.config import merged
from gnn_pl.runs.folder import RunFolder
from gnn_pl.runs.from_python import recipe_changes, spec_of_objects, with_recipe
from gnn_pl.runs.job import Job, check_run_settings
from gnn_pl.runs.results import Metrics

_TOP_LEVEL = "seed", "cache_dir", "structure", "shuffle_structure", "ensemble", "mend", "report"
# The config keys of `train`'s keyword arguments. All other keywords are the Trainer's.
_KEYS = {
    "optimizer": "optimizer.name",
    "lr": "optimizer.lr",
    "weight_decay": "optimizer.weight_decay",
    "schedule": "optimizer.schedule",
    "label_smoothing": "optimizer.label_smoothing",
    "monitor": "monitor",
    "patience": "patience",
    "interpret": "interpret",
}


@dataclass(kw_only=True)
class Run:
    """A run's data, wiring and folder. Its methods are what the commands do.

    A setting that you leave out has the same default as on the command line, recipes included.

    Args:
        data: The data set.
        folder: Receives the structure, checkpoints and results. Without it, none are written.
        search: By default the model's own: `PSA` for a BSNN, `InteractionSearch` for an additive
            network, and for a group network `MSBPSO`, or `BundleSearch` to train on CIFAR-10,
            MNIST, or a folder or an array of images.
        max_inputs: The most inputs that the search is given.
        structure: A file to use instead of searching.
        shuffle_structure: Draw each unit's sources again at random, as a control.
        ensemble: How many networks to train on the structure, each with other validation rows.
            The model is their mean. By default 1, or 3 additive ones below 50,000 training rows.
        mend: Put a `Mender` in front of the model. By default, only for bundles on images.
        seed: The seed of the search, the initial weights and the order of the batches.
        cache_dir: Where searches keep their results. Without it, each run searches.
        logger: A Lightning logger, or `False` for none. By default `logs/metrics.csv` in `folder`.
        report: Rank the inputs, score the baselines on a user's own data, and draw the page.
        progress: Show progress bars.
        resume: Continue the run in `folder`. It raises if that run had other settings or data.

    >>> from gnn_pl import MSBPSO, GroupNetwork, Toy
    >>> run = Run(data=Toy(), search=MSBPSO(neurons=8, generations=20), progress=False)
    >>> run.train(GroupNetwork, max_epochs=10)["test/accuracy"] > 0.9
    True
    """

    data: DataModule
    folder: Path | str | None = None
    search: Search | None = None
    max_inputs: int | None = None
    structure: Path | str | None = None
    shuffle_structure: bool = False
    ensemble: int | None = None
    mend: bool | None = None
    seed: int = 0
    cache_dir: Path | str | None = None
    logger: Logger | Literal[False] | None = None
    report: bool = True
    progress: bool = True
    resume: bool = False

    def __post_init__(self) -> None:
        check_run_settings(vars(self))
        require(bool(self.folder) or not self.resume, "folder", self.folder, "given, to resume")

    def find(self) -> Metrics:
        """Search, and write the structure. Returns `connections` and the search's own figures."""
        return stages.search(self._job())

    def train(
        self,
        network: NetworkFactory,
        rule: Rule | None = None,
        *,
        embeddings: str | None = None,
        **settings: Any,
    ) -> Metrics:
        """Search if the network needs it, train, and test the epoch that was best on validation.

        Args:
            network: A class or function that takes any of `inputs`, `task` and `structure`. Give
                it other settings with `functools.partial`.
            rule: By default `EDPM` for a group network or one of your own, and otherwise `BP`.
            embeddings: For text, a word2vec file or a model with which to score the top units.
            settings: `optimizer` (`adamw` or `muon`), `lr`, `weight_decay`, `schedule`,
                `label_smoothing`, `monitor`, `patience`, `callbacks`, and any argument of
                Lightning's `Trainer`. Without `lr`, `weight_decay` or `max_epochs`, the recipe's
                apply. Where there is none, or you give `None`, they follow from the data.

        Returns:
            What `metrics.json` holds. Of several processes, all but the first return `{}`.
        """
        if embeddings:
            settings["interpret"] = {"score": True, "embeddings": embeddings}
        return stages.train(self._job(network, rule, **settings))

    def fit(
        self, network: NetworkFactory, rule: Rule | None = None, **settings: Any
    ) -> TrainedModel:
        """Search and train as `train` does, without tests or a report. Returns the best model.

        Args:
            network, rule, settings: As for `train`.
        """
        return stages.fit(self._job(network, rule, **settings))

    def _job(
        self,
        network: NetworkFactory | None = None,
        rule: Rule | None = None,
        callbacks: Sequence[Callback] | None = None,
        **arguments: Any,
    ) -> Job:
        folder = RunFolder(Path(self.folder).expanduser()) if self.folder else None
        values = {name: getattr(self, name) for name in _TOP_LEVEL}
        values |= {_KEYS.get(name, f"trainer.{name}"): value for name, value in arguments.items()}
        optional = {"search.max_inputs": self.max_inputs, "data_dir": self.data.data_dir}
        values |= {key: value for key, value in optional.items() if value is not None}
        if values.get("monitor") is None:
            values.pop("monitor", None)
        given = {"data": self.data, "search": self.search, "model": network, "rule": rule}
        parts = {group: part for group, part in given.items() if part is not None}
        spec = spec_of_objects(parts, values, folder if self.resume else None)
        # The spec holds only what JSON can. The Trainer needs the objects themselves.
        trainer = {name: value for name, value in arguments.items() if name not in _KEYS}
        own = {"trainer": trainer, "resume": self.resume, "search": {"max_inputs": self.max_inputs}}
        logger = self.logger or None
        if self.logger is None and folder:
            logger = CSVLog(folder.path, name="logs", version="")
        return Job(
            spec=spec,
            settings=merged(spec.settings, own),
            data=self.data,
            search=with_recipe(spec, "search", self.search),
            network=network and with_recipe(spec, "model", network),
            rule=with_recipe(spec, "rule", rule) if network else None,
            callbacks=[TrainingProgress()] * self.progress if callbacks is None else callbacks,
            logger=logger,
            folder=folder,
            progress=self.progress,
            data_recipe=recipe_changes(spec, "data"),
            logs_settings=True,
        )
