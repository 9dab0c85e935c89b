"""Data, screen, search, training, test, report: the one place that knows the order."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.loggers import Logger
from torch import nn

from gnn_pl.data.module import DataModule
from gnn_pl.data.table.writing import write_table
from gnn_pl.errors import InputError, require, require_choice, require_count, require_flag
from gnn_pl.inference.model import TrainedModel
from gnn_pl.networks.catalog import (
    NetworkFactory,
    build_network,
    class_attribute,
    count_connections,
    needs_structure,
)
from gnn_pl.networks.pruned import PrunableMLP
from gnn_pl.quiet import quiet_lightning
from gnn_pl.report.baselines import score_baselines
from gnn_pl.report.embeddings import Embed, load_embeddings
from gnn_pl.report.folder import start_folder, write_json
from gnn_pl.report.importance import rank_used_inputs
from gnn_pl.report.page import Report
from gnn_pl.report.tracking import log_pictures, log_structure
from gnn_pl.report.units import correlations, describe_units, embedding_scores
from gnn_pl.search.base import Search
from gnn_pl.search.run import find_structure
from gnn_pl.search.screen import screen
from gnn_pl.structure import Structure
from gnn_pl.tasks import SCORE_NAMES
from gnn_pl.training.callbacks import Epochs
from gnn_pl.training.module import TrainingModule, check_optimizer
from gnn_pl.training.rules import Rule
from gnn_pl.training.trainer import build_trainer

Metrics = dict[str, float]
_LOGGED = ("val/", "test/", "search/objective")


@dataclass
class _Fitted:
    data: DataModule
    structure: Structure | None
    trainer: Trainer
    module: TrainingModule
    epochs: Epochs
    seconds: float


@dataclass(kw_only=True)
class Run:
    """A run's data, wiring and folder. Its methods are what the commands do.

    Args:
        folder: Receives the structure, the checkpoints and the results. Without it, nothing does.
        max_inputs: The most inputs that the search is given.
        structure: A file to use instead of searching.
        shuffle_structure: Draw each unit's sources again at random, as a control.
        cache_dir: Where searches keep their results. Without it, each run searches.
        report: Rank the inputs, score the baselines on a user's own data, and draw the page.
        progress: Show the search's progress.
    """

    data: DataModule
    folder: Path | str | None = None
    search: Search | None = None
    max_inputs: int | None = None
    structure: Path | str | None = None
    shuffle_structure: bool = False
    seed: int = 0
    cache_dir: Path | str | None = None
    logger: Logger | None = None
    report: bool = True
    progress: bool = True

    def __post_init__(self) -> None:
        require_count("seed", self.seed, least=0)
        require(self.seed < 2**32, "seed", self.seed, "below 2**32")
        if self.max_inputs is not None:
            require_count("search.max_inputs", self.max_inputs)
        require_flag("shuffle_structure", self.shuffle_structure)
        require_flag("report", self.report)

    def find(self) -> Metrics:
        """Search, and write the structure."""
        data, structure = self._wiring()
        self._start_writing(structure)
        metrics = {"connections": structure.connections} | _search_metrics(structure)
        if self.report and self.folder:
            report = Report(f"A {structure.kind} structure for {self.data.title}", data, metrics)
            report.add_structure(structure)
            self._publish(report, Path(self.folder))
        return self._finish(metrics)

    def fit(self, network: NetworkFactory, rule: Rule, **settings: Any) -> TrainedModel:
        """As `train`, without testing or a report."""
        fitted = self._fit(network, rule, **settings)
        return TrainedModel(fitted.module.network.eval(), fitted.module.task, fitted.data.intake())

    def train(
        self, network: NetworkFactory, rule: Rule, *, embeddings: str | None = None, **settings: Any
    ) -> Metrics:
        """Search if the network needs it, train, and test the epoch that was best on validation.

        Args:
            network: A class or function that takes any of `inputs`, `task` and `structure`.
            embeddings: For text, a word2vec file or a model with which to score the top units.
            settings: `lr`, `weight_decay`, `monitor`, `callbacks`, and any argument of Lightning's
                `Trainer`. `lr`, `weight_decay` and `max_epochs` follow from the data if not given.
        """
        embed = self._embeddings(network, embeddings) if embeddings else None
        fitted = self._fit(network, rule, **settings)
        data, trainer, module = fitted.data, fitted.trainer, fitted.module
        with quiet_lightning():
            results = trainer.validate(module, data.evaluation("val"), verbose=False)
            results += trainer.test(module, data.evaluation("test"), verbose=False)
        metrics = {name: value for result in results for name, value in result.items()}
        built = module.network.cpu().eval()
        metrics |= self._describe_units(built, data, embed)
        metrics |= {"connections": count_connections(built)} | _search_metrics(fitted.structure)
        metrics["train/seconds"] = fitted.seconds
        if self.report and self.data.own:
            metrics |= score_baselines(self.data)
        if self.report and self.folder:
            self._explain(fitted, metrics, Path(self.folder))
        return self._finish(metrics)

    def _fit(
        self,
        network: NetworkFactory,
        rule: Rule,
        lr: float | None = None,
        weight_decay: float | None = None,
        monitor: str = "val/loss",
        callbacks: Sequence[Callback] = (),
        **settings: Any,
    ) -> _Fitted:
        # What can be refused is refused before the search takes its time.
        check_optimizer(1 if lr is None else lr, weight_decay or 0)
        self._check_pairing(network)
        self.data.setup()
        task = self.data.train.task
        require_choice("monitor", monitor, ("val/loss", f"val/{SCORE_NAMES[task.kind]}"))
        if settings.get("max_epochs") is None:
            settings["max_epochs"] = self.data.suited_epochs()

        def prepare() -> tuple[Trainer, Epochs]:
            epochs = Epochs(monitor)
            return build_trainer(self.folder, self.logger, epochs, callbacks, settings), epochs

        def fit(built: nn.Module, trainer: Trainer, epochs: Epochs) -> _Fitted:
            rate = data.suited_lr() if lr is None else lr
            decay = data.suited_weight_decay() if weight_decay is None else weight_decay
            module = TrainingModule(built, copy.deepcopy(rule), task, rate, decay)
            wiring = getattr(built, "structure", structure)
            self._start_writing(wiring)
            trainer.fit(module, data)
            epochs.restore_best(module)
            return _Fitted(data, wiring, trainer, module, epochs, time.perf_counter() - began)

        with quiet_lightning():
            first = prepare()
            data, structure = self._wiring() if needs_structure(network) else (self.data, None)
            # After the search, so that a cached structure and a fresh one get the same weights.
            seed_everything(self.seed, verbose=False)
            began = time.perf_counter()
            fitted = fit(build_network(network, data.train.inputs, task, structure), *first)
            if isinstance(fitted.module.network, PrunableMLP):
                fitted = fit(fitted.module.network.pruned(), *prepare())
        return fitted

    def _check_pairing(self, network: NetworkFactory) -> None:
        if not needs_structure(network) and (
            self.search or self.structure or self.shuffle_structure or self.max_inputs
        ):
            raise InputError(
                "This model has fixed wiring, so search, structure and shuffle_structure do not "
                "apply. Leave them out, or use model=gnn or bsnn."
            )
        kinds = class_attribute(network, "structure_kind"), self.search and self.search.kind
        if self.structure is None and all(kinds) and kinds[0] != kinds[1]:
            raise InputError(
                f"This model needs a {kinds[0]} structure, and the search finds a {kinds[1]}. "
                "search=psa goes with model=bsnn, and the other searches with model=gnn."
            )

    def _wiring(self) -> tuple[DataModule, Structure]:
        """The structure, and the data with just the inputs that it is for."""
        data = self.data
        data.setup()
        if self.structure is not None:
            structure = Structure.load(self.structure)
            if structure.settings.get("screened_from") == data.width:
                data = data.named(structure.inputs)
            structure.check_fits(data.train.inputs, data.train.task)
        elif self.search is not None:
            data = screen(data, self.max_inputs)
            structure = find_structure(
                self.search,
                data.train,
                seed=self.seed,
                cache_dir=self.cache_dir,
                logger=self.logger,
                progress=self.progress,
            )
            if data.kept is not None:
                settings = structure.settings | {"screened_from": data.width}
                structure = replace(structure, settings=settings)
        else:
            raise InputError("No search is chosen. Set one, such as search=msbpso with model=gnn.")
        return data, structure.shuffled(self.seed) if self.shuffle_structure else structure

    def _embeddings(self, network: NetworkFactory, source: str) -> Embed:
        self.data.setup()
        if self.data.train.inputs.kind != "words" or not class_attribute(network, "top_units"):
            raise InputError("The embedding score needs text, and model=bsnn, mlp or pruned_mlp.")
        return load_embeddings(source)

    def _describe_units(self, network: Any, data: DataModule, embed: Embed | None) -> Metrics:
        if not hasattr(network, "top_units"):
            return {}
        names = data.train.inputs.names
        units = describe_units(correlations(network.top_units, data.val_dataloader()), names)
        if self.folder:
            write_json(Path(self.folder, "units.json"), units)
        return embedding_scores(units, names, embed) if embed else {}

    def _explain(self, fitted: _Fitted, metrics: Metrics, folder: Path) -> None:
        network = fitted.module.network
        report = Report(f"{type(network).__name__} on {self.data.title}", fitted.data, metrics)
        report.add_training(network, fitted.epochs.history)
        if fitted.structure:
            report.add_structure(fitted.structure)
        report.importance, report.importance_method = rank_used_inputs(network, fitted.data)
        names, values = list(report.importance), np.array([*report.importance.values()], "f4")
        write_table(folder / "inputs.csv", [pa.table({"input": names, "importance": values})])
        self._publish(report, folder)

    def _publish(self, report: Report, folder: Path) -> None:
        report.write(folder / "report.html")
        log_pictures(self.logger, {picture.title: picture.png for picture in report.pictures})

    def _start_writing(self, structure: Structure | None) -> None:
        if self.folder:
            start_folder(Path(self.folder), structure)
            if structure:
                log_structure(self.logger, Path(self.folder, "structure.npz"))

    def _finish(self, metrics: Metrics) -> Metrics:
        if self.logger:
            # Scores and the objective have been logged where they arose.
            rest = {k: v for k, v in metrics.items() if not k.startswith(_LOGGED)}
            self.logger.log_metrics(rest)
        if self.folder:
            write_json(Path(self.folder, "metrics.json"), metrics)
        return metrics


def _search_metrics(structure: Structure | None) -> Metrics:
    findings = structure.findings if structure else {}
    return {f"search/{k}": float(findings[k]) for k in ("objective", "seconds") if k in findings}
