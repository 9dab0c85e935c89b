"""A whole run from Python. The commands go through it too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from gnn_pl.core.errors import require, require_count, require_flag
from gnn_pl.data.module import DataModule
from gnn_pl.inference.model import TrainedModel
from gnn_pl.lightning.progress import TrainingProgress
from gnn_pl.lightning.tracking import CSVLog
from gnn_pl.lightning.trainers import Trainers, act_as_first_rank
from gnn_pl.methods.catalog import NetworkFactory
from gnn_pl.methods.search import Search
from gnn_pl.nn.rules import Rule
from gnn_pl.runs.folder import RunFolder
from gnn_pl.runs.plan import Plan
from gnn_pl.runs.results import Metrics, Results
from gnn_pl.runs.searching import Wiring
from gnn_pl.runs.spec import WIRING, RunSpec
from gnn_pl.runs.stages import Stages
from gnn_pl.runs.training import Training


@dataclass(kw_only=True)
class Run:
    """A run's data, wiring and folder. Its methods are what the commands do.

    What you leave out is as on the command line, with the recipes that suit the data.

    Args:
        data: The data set.
        folder: Receives the structure, the checkpoints and the results. Without it, nothing does.
        search: By default the model's own: `PSA` for a BSNN, `InteractionSearch` for an additive
            network, and for a group network `MSBPSO`, or `BundleSearch` to train on CIFAR-10,
            MNIST, or a folder or an array of images.
        max_inputs: The most inputs that the search is given.
        structure: A file to use instead of searching.
        shuffle_structure: Draw each unit's sources again at random, as a control.
        ensemble: How many networks to train on the structure, each with other validation rows.
            The model is their mean. By default 1, or 3 additive ones below 50,000 training rows.
        mend: Put a `Mender` in front of the model. By default, only for bundles on images.
        seed: Of the search, the first weights and the batches.
        cache_dir: Where searches keep their results. Without it, each run searches.
        logger: A Lightning logger, or `False` for none. By default `logs/metrics.csv` in `folder`.
        report: Rank the inputs, score the baselines on a user's own data, and draw the page.
        progress: Show progress bars.
        resume: Carry on from what `folder` holds of this run. Other settings or data are refused.
        record: What to write to `run.json`, for a caller that has applied the recipes itself, as
            the commands have. By default it follows from the other arguments.

    >>> from gnn_pl import MSBPSO, GroupNetwork, Toy
    >>> run = Run(data=Toy(), search=MSBPSO(neurons=8, generations=20), progress=False)
    >>> run.train(GroupNetwork, max_epochs=10)["test/accuracy"] > 0.9
    True
    """

    data: DataModule
    folder: Path | str | RunFolder | None = None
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
    record: RunSpec | None = None

    def __post_init__(self) -> None:
        require_count("seed", self.seed, least=0)
        require(self.seed < 2**32, "seed", self.seed, "below 2**32")
        if self.max_inputs is not None:
            require_count("search.max_inputs", self.max_inputs)
        if self.ensemble is not None:
            require_count("ensemble", self.ensemble)
            require(self.ensemble <= 100, "ensemble", self.ensemble, "at most 100")
        if self.mend is not None:
            require_flag("mend", self.mend)
        require_flag("shuffle_structure", self.shuffle_structure)
        require_flag("report", self.report)
        require_flag("resume", self.resume)
        require(bool(self.folder) or not self.resume, "folder", self.folder, "given, to resume")

    def find(self) -> Metrics:
        """Search, and write the structure. Returns `connections` and the search's own figures."""
        act_as_first_rank()
        return self._stages(self._plan())[0].search()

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
            settings: `optimizer` (`adamw` or `muon`), `lr`, `weight_decay`, `monitor`, `callbacks`,
                and any argument of Lightning's `Trainer`. Without `lr`, `weight_decay` or
                `max_epochs`, the recipe's apply. Where there is none, or you give `None`, they
                follow from the data.

        Returns:
            What `metrics.json` holds. Of several processes, all but the first return `{}`.
        """
        stages, training = self._training(network, rule, embeddings, **settings)
        return stages.train(training, embeddings)

    def fit(
        self, network: NetworkFactory, rule: Rule | None = None, **settings: Any
    ) -> TrainedModel:
        """As `train`, without testing or a report. Returns the model of the best epoch.

        Args:
            network, rule, settings: As for `train`.
        """
        stages, training = self._training(network, rule, None, **settings)
        return stages.fit(training)

    def earlier_results(self) -> Metrics | None:
        """With `resume`, the results of a run that has already finished."""
        known = tuple(key for key in WIRING if key != "search" or self.search)
        return self._stages(self._plan())[0].finished(None if self.record else known)

    def _plan(self, others: dict[str, Any] | None = None, **parts: Any) -> Plan:
        names = "seed", "cache_dir", "structure", "shuffle_structure", "ensemble", "mend", "report"
        others = {name: getattr(self, name) for name in names} | (others or {})
        return Plan(
            data=self.data, search=self.search, max_inputs=self.max_inputs, others=others, **parts
        )

    def _training(
        self,
        network: NetworkFactory,
        rule: Rule | None,
        embeddings: str | None,
        monitor: str | None = None,
        callbacks: Sequence[Callback] | None = None,
        **settings: Any,
    ) -> tuple[Stages, Training]:
        optimizer: dict[str, Any] = {
            name: settings.pop(name) for name in ("lr", "weight_decay") if name in settings
        }
        if "optimizer" in settings:
            optimizer["name"] = settings.pop("optimizer")
        others: dict[str, Any] = {} if monitor is None else {"monitor": monitor}
        if embeddings:
            others["interpret"] = {"score": True, "embeddings": embeddings}
        stages, plan = self._stages(
            self._plan(others, network=network, rule=rule, optimizer=optimizer, trainer=settings)
        )
        if callbacks is None:
            callbacks = [TrainingProgress()] if self.progress else []
        assert plan.network and plan.rule
        return stages, Training(
            network=plan.network,
            rule=plan.rule,
            trainers=Trainers(plan.trainer),
            monitor=plan.others.get("monitor", "val/loss"),
            callbacks=callbacks,
            seed=self.seed,
            logger=stages.results.logger,
            optimizer=plan.optimizer.get("name"),
            lr=plan.optimizer.get("lr"),
            weight_decay=plan.optimizer.get("weight_decay"),
            batching=plan.batching,
            ensemble=self.ensemble,
            mend=self.mend,
        )

    def _stages(self, plan: Plan) -> tuple[Stages, Plan]:
        folder = self.folder or None
        if isinstance(folder, Path | str):
            folder = RunFolder(Path(folder).expanduser())
        if self.record and self.record.settings:
            asked = plan = replace(plan, rule=plan.rule or plan.completed().rule)
            spec = replace(self.record, rows=None)
        else:
            plan = (asked := plan.completed(folder if self.resume else None)).tuned()
            spec = plan.spec(asked)
        if earlier := folder.started() if folder and self.resume else None:
            spec = replace(spec, revision=earlier.revision)
            # Release 0.1 gave no recipe to a run from Python, and recorded no settings.
            plan = plan if earlier.settings else asked
        logger = self.logger or None
        if self.logger is None and folder:
            logger = CSVLog(folder.path, name="logs", version="")
        wiring = Wiring(
            data=self.data,
            search=plan.search,
            max_inputs=self.max_inputs,
            file=self.structure,
            shuffle=self.shuffle_structure,
            seed=self.seed,
            cache_dir=self.cache_dir,
            logger=logger,
            progress=self.progress,
        )
        path = folder.path if folder else None
        results = Results(data=self.data, folder=path, logger=logger, report=self.report)
        stages = Stages(
            spec=spec,
            wiring=wiring,
            results=results,
            folder=folder,
            resume=self.resume,
            earlier=earlier,
            logs_settings=self.record is None,
        )
        return stages, plan
