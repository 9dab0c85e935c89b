"""Data, search, training, test: the one place that knows the order."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn

from gnn_pl.data.module import DataModule
from gnn_pl.errors import InputError, require, require_choice, require_count, require_flag
from gnn_pl.networks.catalog import (
    NetworkFactory,
    build_network,
    class_attribute,
    count_connections,
    needs_structure,
)
from gnn_pl.networks.pruned import PrunableMLP
from gnn_pl.quiet import quiet_lightning
from gnn_pl.report.embeddings import Embed, load_embeddings
from gnn_pl.report.folder import start_folder, write_json
from gnn_pl.report.tracking import log_structure
from gnn_pl.report.units import correlations, describe_units, embedding_scores
from gnn_pl.search.base import Search
from gnn_pl.search.run import find_structure
from gnn_pl.structure import Structure
from gnn_pl.training.callbacks import WholeCheckpoints, checkpoints
from gnn_pl.training.module import TrainingModule, check_optimizer
from gnn_pl.training.rules import Rule
from gnn_pl.training.tasks import SCORE_NAMES

Metrics = dict[str, float]
_LOGGED = ("val/", "test/", "search/objective")


@dataclass(kw_only=True)
class Run:
    """A run's data, wiring and folder. Its methods are what the commands do.

    Args:
        folder: Receives the structure, the checkpoints and the results.
        structure: A file to use instead of searching.
        shuffle_structure: Draw each unit's sources again at random, as a control.
        cache_dir: Where searches keep their results. Without it, each run searches.
    """

    data: DataModule
    folder: Path | str
    search: Search | None = None
    structure: Path | str | None = None
    shuffle_structure: bool = False
    seed: int = 0
    cache_dir: Path | str | None = None
    logger: Logger | None = None

    def __post_init__(self) -> None:
        require_count("seed", self.seed, least=0)
        require(self.seed < 2**32, "seed", self.seed, "below 2**32")
        require_flag("shuffle_structure", self.shuffle_structure)

    def find(self) -> Metrics:
        """Search, and write the structure."""
        structure = self._wiring()
        self._start_writing(structure)
        return self._finish({"connections": structure.connections} | _search_metrics(structure))

    def train(
        self,
        network: NetworkFactory,
        rule: Rule,
        *,
        lr: float,
        weight_decay: float,
        monitor: str = "val/loss",
        callbacks: Sequence[Callback] = (),
        embeddings: str | None = None,
        **trainer_settings: Any,
    ) -> Metrics:
        """Search if the network needs it, train, and test the epoch that was best on validation.

        Args:
            network: A class or function that takes any of `inputs`, `task` and `structure`.
            monitor: The validation score that chooses the epoch.
            embeddings: For text, a word2vec file or a model with which to score the top units.
            trainer_settings: For Lightning's `Trainer`. `max_epochs=None` follows from the data.
        """
        # What can be refused is refused before the search takes its time.
        check_optimizer(lr, weight_decay)
        self._check_pairing(network)
        self.data.setup()
        rows = self.data.train
        require_choice("monitor", monitor, ("val/loss", f"val/{SCORE_NAMES[rows.task.kind]}"))
        if embeddings and not (
            rows.inputs.kind == "words" and class_attribute(network, "top_units")
        ):
            raise InputError("The embedding score needs text, and model=bsnn, mlp or pruned_mlp.")
        embed = load_embeddings(embeddings) if embeddings else None

        def fit(trainer: Trainer, built: nn.Module) -> TrainingModule:
            module = TrainingModule(built, copy.deepcopy(rule), rows.task, lr, weight_decay)
            self._start_writing(getattr(built, "structure", structure))
            trainer.fit(module, self.data)
            # The path is empty if the trainer's settings allowed no validation.
            if best := cast(ModelCheckpoint, trainer.checkpoint_callback).best_model_path:
                module.load_state_dict(torch.load(best, weights_only=True)["state_dict"])
            return module

        with quiet_lightning():
            trainer = self._trainer(monitor, callbacks, trainer_settings)
            structure = self._wiring() if needs_structure(network) else None
            # After the search, so that a cached structure and a fresh one get the same weights.
            seed_everything(self.seed, verbose=False)
            began = time.perf_counter()
            module = fit(trainer, build_network(network, rows.inputs, rows.task, structure))
            if isinstance(module.network, PrunableMLP):
                trainer = self._trainer(monitor, callbacks, trainer_settings)
                module = fit(trainer, module.network.pruned())
            seconds = time.perf_counter() - began
            metrics = self._test(trainer, module) | self._describe_units(module.network, embed)
        metrics["connections"] = count_connections(module.network)
        return self._finish(metrics | _search_metrics(structure) | {"train/seconds": seconds})

    def _check_pairing(self, network: NetworkFactory) -> None:
        if not needs_structure(network) and (
            self.search or self.structure or self.shuffle_structure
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

    def _wiring(self) -> Structure:
        self.data.setup()
        rows = self.data.train
        if self.structure is not None:
            structure = Structure.load(self.structure)
            structure.check_fits(rows.inputs, rows.task)
        elif self.search is not None:
            structure = find_structure(
                self.search, rows, seed=self.seed, cache_dir=self.cache_dir, logger=self.logger
            )
        else:
            raise InputError("No search is chosen. Set one, such as search=msbpso with model=gnn.")
        return structure.shuffled(self.seed) if self.shuffle_structure else structure

    def _trainer(
        self, monitor: str, callbacks: Sequence[Callback], settings: dict[str, Any]
    ) -> Trainer:
        if settings.get("max_epochs") is None:
            settings["max_epochs"] = self.data.suited_epochs()
        require_count("trainer.max_epochs", settings["max_epochs"])
        ours: dict[str, Any] = {
            "accelerator": "cpu",
            "devices": 1,
            "num_sanity_val_steps": 0,
            "enable_progress_bar": False,
            "enable_model_summary": False,
        }
        try:
            return Trainer(
                **ours | settings,
                logger=self.logger or False,
                callbacks=[*callbacks, *checkpoints(Path(self.folder), monitor)],
                plugins=[WholeCheckpoints()],
                default_root_dir=self.folder,
            )
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"Lightning refuses the trainer's settings: {error}") from error

    def _test(self, trainer: Trainer, module: TrainingModule) -> Metrics:
        results = [
            *trainer.validate(module, self.data.evaluation("val"), verbose=False),
            *trainer.test(module, self.data.evaluation("test"), verbose=False),
        ]
        return {name: value for result in results for name, value in result.items()}

    def _describe_units(self, network: Any, embed: Embed | None) -> Metrics:
        if not hasattr(network, "top_units"):
            return {}
        names = self.data.train.inputs.names
        table = correlations(network.cpu().eval().top_units, self.data.val_dataloader())
        units = describe_units(table, names)
        write_json(Path(self.folder, "units.json"), units)
        return embedding_scores(units, names, embed) if embed else {}

    def _start_writing(self, structure: Structure | None) -> None:
        start_folder(Path(self.folder), structure)
        if structure:
            log_structure(self.logger, Path(self.folder, "structure.npz"))

    def _finish(self, metrics: Metrics) -> Metrics:
        if self.logger:
            # Scores and the objective have been logged where they arose.
            rest = {k: v for k, v in metrics.items() if not k.startswith(_LOGGED)}
            self.logger.log_metrics(rest)
        write_json(Path(self.folder, "metrics.json"), metrics)
        return metrics


def _search_metrics(structure: Structure | None) -> Metrics:
    findings = structure.findings if structure else {}
    return {f"search/{k}": float(findings[k]) for k in ("objective", "seconds") if k in findings}
