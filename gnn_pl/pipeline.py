"""Data, search, training, test: the one place that knows the order."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from gnn_pl.data.module import DataModule
from gnn_pl.errors import InputError, require, require_choice, require_count, require_flag
from gnn_pl.files import write_whole
from gnn_pl.networks.catalog import (
    NetworkFactory,
    build_network,
    count_connections,
    needs_structure,
)
from gnn_pl.quiet import quiet_lightning
from gnn_pl.report.tracking import log_structure
from gnn_pl.search.base import Search
from gnn_pl.search.run import find_structure
from gnn_pl.structure import Structure
from gnn_pl.training.callbacks import WholeCheckpoints, checkpoints
from gnn_pl.training.module import TrainingModule, check_optimizer
from gnn_pl.training.rules import Rule
from gnn_pl.training.tasks import SCORE_NAMES

Metrics = dict[str, float]
_TOTALS = ("connections", "seconds")


@dataclass(kw_only=True)
class Run:
    """A run's data, wiring and folder. Its methods are what the commands do.

    Args:
        folder: Receives `metrics.json`, `structure.npz`, `model.ckpt` and `last.ckpt`.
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
        **trainer_settings: Any,
    ) -> Metrics:
        """Search if the network needs it, train, and test the epoch that was best on validation.

        Args:
            network: A class or function that takes any of `inputs`, `task` and `structure`.
            monitor: The validation score that chooses the epoch.
            trainer_settings: For Lightning's `Trainer`. `max_epochs=None` follows from the data.
        """
        # Everything that can be refused is refused before the search takes its time.
        check_optimizer(lr, weight_decay)
        wired = needs_structure(network)
        if not wired and (self.search or self.structure or self.shuffle_structure):
            raise InputError(
                "This model has fixed wiring, so search, structure and shuffle_structure do not "
                "apply. Leave them out, or use model=gnn."
            )
        self.data.setup()
        rows = self.data.train
        require_choice("monitor", monitor, ("val/loss", f"val/{SCORE_NAMES[rows.task.kind]}"))
        best, last = checkpoints(Path(self.folder), monitor)
        with quiet_lightning():
            trainer = self._trainer([*callbacks, best, last], trainer_settings)
            structure = self._wiring() if wired else None
            # After the search, so that a cached structure and a fresh one get the same weights.
            seed_everything(self.seed, verbose=False)
            built = build_network(network, rows.inputs, rows.task, structure)
            module = TrainingModule(built, rule, rows.task, lr, weight_decay)
            self._start_writing(structure)
            began = time.perf_counter()
            trainer.fit(module, self.data)
            seconds = time.perf_counter() - began
            scores = self._test(trainer, module, best.best_model_path)
        sizes = {"connections": count_connections(built)}
        return self._finish(
            scores | sizes | _search_metrics(structure) | {"train/seconds": seconds}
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

    def _trainer(self, callbacks: list[Callback], settings: dict[str, Any]) -> Trainer:
        if settings.get("max_epochs") is None:
            # Few rows need many epochs: what counts is the number of steps.
            settings["max_epochs"] = min(max(2000 // len(self.data.train_dataloader()), 20), 100)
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
                callbacks=callbacks,
                plugins=[WholeCheckpoints()],
                default_root_dir=self.folder,
            )
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"Lightning refuses the trainer's settings: {error}") from error

    def _test(self, trainer: Trainer, module: TrainingModule, best: str) -> Metrics:
        if best:  # Empty when the trainer's settings allowed no validation.
            module.load_state_dict(torch.load(best, weights_only=True)["state_dict"])
        results = [
            *trainer.validate(module, self.data.evaluation("val"), verbose=False),
            *trainer.test(module, self.data.evaluation("test"), verbose=False),
        ]
        return {name: value for result in results for name, value in result.items()}

    def _start_writing(self, structure: Structure | None) -> None:
        # An earlier run's files in this folder must not pass for this run's.
        for name in ("metrics.json", "model.ckpt", "last.ckpt"):
            Path(self.folder, name).unlink(missing_ok=True)
        path = Path(self.folder, "structure.npz")
        if structure is None:
            path.unlink(missing_ok=True)
        else:
            structure.save(path)
            log_structure(self.logger, path)

    def _finish(self, metrics: Metrics) -> Metrics:
        if self.logger:
            # Scores and the objective have been logged where they arose.
            self.logger.log_metrics({k: v for k, v in metrics.items() if k.endswith(_TOTALS)})
        with write_whole(Path(self.folder, "metrics.json")) as file:
            file.write(json.dumps(metrics, indent=2).encode() + b"\n")
        return metrics


def _search_metrics(structure: Structure | None) -> Metrics:
    findings = structure.findings if structure else {}
    return {f"search/{k}": float(findings[k]) for k in ("objective", "seconds") if k in findings}
