"""Data, screen, search, training, test, report: the one place that knows the order."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from gnn_pl import ranks
from gnn_pl.data.module import DataModule
from gnn_pl.data.table.writing import write_table
from gnn_pl.errors import InputError, require, require_count, require_flag
from gnn_pl.files import write_json
from gnn_pl.folder import RunFolder
from gnn_pl.inference.model import TrainedModel
from gnn_pl.networks.catalog import (
    NetworkFactory,
    build_network,
    class_attribute,
    count_connections,
    needs_structure,
)
from gnn_pl.quiet import quiet_lightning
from gnn_pl.record import Record
from gnn_pl.report.baselines import score_baselines
from gnn_pl.report.embeddings import Embed, load_embeddings
from gnn_pl.report.importance import rank_used_inputs
from gnn_pl.report.page import Report
from gnn_pl.report.tracking import log_pictures, log_structure
from gnn_pl.report.units import correlations, describe_units, embedding_scores
from gnn_pl.search.base import Search
from gnn_pl.search.callbacks import SearchCheckpoint
from gnn_pl.search.run import find_structure, log_search
from gnn_pl.search.screen import screen
from gnn_pl.structure import Structure
from gnn_pl.training.epochs import LAST, Epochs
from gnn_pl.training.fit import Training
from gnn_pl.training.module import TrainingModule
from gnn_pl.training.rules import Rule
from gnn_pl.training.trainer import Trainers

Metrics = dict[str, float]
_LOGGED = ("val/", "test/", "search/objective")


@dataclass
class _Fitted:
    data: DataModule
    structure: Structure | None
    training: Training
    module: TrainingModule
    epochs: Epochs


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
        resume: Carry on from what `folder` holds of this run. Other data is refused.
        record: The settings to write to `run.json`. A resumed run must have the same.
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
    resume: bool = False
    record: Record = field(default_factory=Record)

    def __post_init__(self) -> None:
        require_count("seed", self.seed, least=0)
        require(self.seed < 2**32, "seed", self.seed, "below 2**32")
        if self.max_inputs is not None:
            require_count("search.max_inputs", self.max_inputs)
        require_flag("shuffle_structure", self.shuffle_structure)
        require_flag("report", self.report)
        require_flag("resume", self.resume)
        require(bool(self.folder) or not self.resume, "folder", self.folder, "given, to resume")
        self._files = RunFolder(Path(self.folder)) if self.folder else None

    def earlier_results(self) -> Metrics | None:
        """With `resume`, the results of a run that has already finished."""
        return self._resumed.metrics() if self._resumed else None

    def find(self) -> Metrics:
        """Search, and write the structure."""
        structure = self._start(wired=True)
        assert structure is not None
        metrics = {"connections": structure.connections} | _search_metrics(structure)
        if self.report and self.folder:
            title = f"A {structure.kind} structure for {self.data.title}"
            report = Report(title, self._data_for(structure), metrics)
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

        Of several processes, the first alone searches, tests and writes. The others return `{}`.

        Args:
            network: A class or function that takes any of `inputs`, `task` and `structure`.
            embeddings: For text, a word2vec file or a model with which to score the top units.
            settings: `lr`, `weight_decay`, `monitor`, `callbacks`, and any argument of Lightning's
                `Trainer`. `lr`, `weight_decay` and `max_epochs` follow from the data if not given.
        """
        embed = self._embeddings(network, embeddings) if embeddings else None
        fitted = self._fit(network, rule, **settings)
        if not fitted.module.trainer.is_global_zero:
            return {}
        data, module = fitted.data, fitted.module
        with quiet_lightning():
            trainer = fitted.training.trainers.scoring(self.logger, fitted.training.callbacks)
            results = trainer.validate(module, data.evaluation("val"), verbose=False)
            results += trainer.test(module, data.evaluation("test"), verbose=False)
        metrics = {name: value for result in results for name, value in result.items()}
        built = module.network.cpu().eval()
        if self._files and fitted.structure and not needs_structure(network):
            self._write_structure(self._files, fitted.structure)  # Pruning has made one.
        metrics |= self._describe_units(built, data, embed)
        metrics |= {"connections": count_connections(built)} | _search_metrics(fitted.structure)
        metrics["train/seconds"] = fitted.epochs.seconds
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
        self._check_pairing(network)
        trainers, wired = Trainers(settings), needs_structure(network)
        training = Training(
            rule=rule,
            trainers=trainers,
            lr=lr,
            weight_decay=weight_decay,
            monitor=monitor,
            callbacks=callbacks,
            seed=self.seed,
            logger=self.logger,
        )
        self.data.setup()

        with (
            quiet_lightning(),
            ranks.joined(trainers.gpu) if trainers.distributed else nullcontext(),
        ):
            training.check(self.data)
            if trainers.distributed:
                for rank, theirs in enumerate(ranks.from_each(self._identity)):
                    self._identity.require_same(theirs, f"Rank {rank}", "Give all ranks the same.")
            structure, files = ranks.from_first(lambda: (self._start(wired), self._files))
            last = ranks.from_first(lambda: files.existing(LAST) if files else None)
            data = self._data_for(structure)
            build = partial(build_network, network, data.train.inputs, data.train.task, structure)
            module, epochs = training.fit(build, data, files.path if files else None, last)
        structure = getattr(module.network, "structure", structure)
        return _Fitted(data, structure, training, module, epochs)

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

    @cached_property
    def _identity(self) -> Record:
        self.data.setup()
        parts = self.data.train, self.data.val, self.data.test
        return replace(self.record, rows="-".join(part.fingerprint()[:16] for part in parts))

    @property
    def _resumed(self) -> RunFolder | None:
        files = self._files
        return files if self.resume and files and files.holds(self._identity) else None

    def _start(self, wired: bool) -> Structure | None:
        """Take over the folder, and get the structure if the network is `wired` by one."""
        self.data.setup()
        # Before the folder is emptied: a given file may be in it, or may be refused.
        structure = self._known_structure() if wired else None
        if self._files:
            self._files.start(self._identity, self.resume)
        if wired and self.search and not structure:
            structure = self._controlled(self._find_structure(self.search))
        if self._files and structure:
            self._write_structure(self._files, structure)
        return structure

    def _known_structure(self) -> Structure | None:
        if self._resumed and (saved := self._resumed.existing("structure.npz")):
            structure = Structure.load(saved)
            log_search(self.logger, structure)
            return structure
        if self.structure is not None:
            structure = Structure.load(self.structure)
            self._data_for(structure)
            return self._controlled(structure)
        if self.search is None:
            raise InputError("No search is chosen. Set one, such as search=msbpso with model=gnn.")
        return None

    def _find_structure(self, search: Search) -> Structure:
        data = screen(self.data, self.max_inputs)
        uncached = self._files if self.cache_dir is None else None
        structure = find_structure(
            search,
            data.train,
            seed=self.seed,
            cache_dir=self.cache_dir,
            logger=self.logger,
            callbacks=[SearchCheckpoint(uncached.path / "search.ckpt")] if uncached else [],
            progress=self.progress,
        )
        screened = {} if data.kept is None else {"screened_from": data.width}
        return replace(structure, settings=structure.settings | screened)

    def _controlled(self, structure: Structure) -> Structure:
        return structure.shuffled(self.seed) if self.shuffle_structure else structure

    def _data_for(self, structure: Structure | None) -> DataModule:
        """The data with just the inputs that the structure is for."""
        data = self.data
        if structure:
            if structure.settings.get("screened_from") == data.width:
                data = data.named(structure.inputs)
            structure.check_fits(data.train.inputs, data.train.task)
        return data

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

    def _write_structure(self, files: RunFolder, structure: Structure) -> None:
        files.write_structure(structure)
        log_structure(self.logger, files.path / "structure.npz")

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
