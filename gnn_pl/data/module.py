"""What all data sets share: a seeded split, features fitted on training rows, and batches."""

import copy
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from gnn_pl.data.batches import Batches, Change
from gnn_pl.data.features import ColumnFeatures, CountFeatures, Features
from gnn_pl.data.intake import Intake
from gnn_pl.data.resident import ResidentBatches
from gnn_pl.data.rows import Rows, require_variety
from gnn_pl.data.splits import in_fold, set_aside
from gnn_pl.data.table.encoder import Encoder
from gnn_pl.errors import InputError, require, require_count, require_flag
from gnn_pl.schema import Task

EVALUATION_BATCH = 512
log = logging.getLogger(__name__)


def default_data_dir() -> Path:
    return Path(os.environ.get("GNN_PL_DATA") or "~/.cache/gnn_pl")


@dataclass(kw_only=True, eq=False)
class DataModule(LightningDataModule, ABC):
    """A data set. Subclass it and write `read`.

    After `setup()`, `train`, `val` and `test` hold the rows, and `features` their encoding.

    Args:
        data_dir: Holds a folder for each data set. Default: `$GNN_PL_DATA` or `~/.cache/gnn_pl`.
        val_fraction: The share of the training rows set aside for validation.
        test_fraction: The share set aside for testing, where the data set has no test rows.
        split_seed: Fixes the split. It is apart from the run's seed, so that runs share a split.
        folds, fold: For cross-validation, test on part number `fold`, from 0, of `folds` parts.
        class_weights: Weigh the loss so that rare classes and labels count as much as common ones.
    """

    epochs: ClassVar[int | None] = None  # What suits this data set, where that has been measured.
    own: ClassVar[bool] = False  # A user's own data is screened, and gets a linear baseline.

    data_dir: Path | str | None = None
    val_fraction: float = 0.1
    test_fraction: float = 0.2
    split_seed: int = 0
    batch_size: int | None = 128
    folds: int | None = None
    fold: int | None = None
    class_weights: bool = False

    def __post_init__(self) -> None:
        super().__init__()
        for name in ("val_fraction", "test_fraction"):
            value = getattr(self, name)
            require(isinstance(value, float) and 0 < value < 1, name, value, "above 0 and below 1")
        require_count("split_seed", self.split_seed, least=0)
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)
        if self.folds is not None or self.fold is not None:
            require_count("folds", self.folds, least=2)
            rule = f"from 0 to folds - 1. To run all: -m 'data.fold=range({self.folds})'. It"
            if not (type(self.fold) is int and self.fold in range(self.folds or 0)):
                raise InputError(f"fold must be {rule} is {self.fold}.")
        require_flag("class_weights", self.class_weights)
        self.kept: np.ndarray | None = None

    @abstractmethod
    def read(self) -> tuple[Rows, Rows | None]:
        """The training rows, and the test rows if the data set names any."""

    def fit_inputs(self, train: Rows) -> Callable[[Rows], Rows]:
        """Choose columns or fill gaps, from the training rows. Searches see the result."""
        return lambda rows: rows

    def fit_features(self, train: Rows) -> Features:
        """How the network's batches are encoded."""
        return (CountFeatures if sparse.issparse(train.x) else ColumnFeatures).fit(train.x)

    def encoder(self) -> Encoder | None:
        """How a table becomes inputs, unless it simply has a column of numbers for each."""
        return None

    def augmentation(self) -> Change | None:
        return None

    def variants(self, split: str) -> dict[str, Batches]:
        """Altered copies of the `val` or `test` rows, on which robustness is measured."""
        return {}

    @property
    def title(self) -> str:
        return Path(getattr(self, "path", None) or self.name or type(self).__name__).name

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.train.x))

    def suited_batch_size(self) -> int:
        return self.batch_size or 128

    def suited_lr(self) -> float:
        # Adam moves every weight alike, so the more inputs a unit has, the further its sum moves.
        return 0.003 if self.is_sparse else min(0.064 / len(self.train.inputs) ** 0.5, 0.008)

    def suited_weight_decay(self) -> float:
        return 0.1

    def suited_epochs(self) -> int:
        # Few rows need many epochs: what counts is the number of steps.
        return self.epochs or min(max(2000 // len(self.train_dataloader()), 20), 100)

    def folder(self, name: str) -> Path:
        return Path(self.data_dir or default_data_dir()).expanduser() / name

    def setup(self, stage: str | None = None) -> None:
        if hasattr(self, "features"):  # Lightning calls this before every stage.
            return
        rows, test = self.read()
        if self.folds is not None and self.fold is not None:
            if test is not None:
                raise InputError("folds cannot be used with test rows of their own. Leave one out.")
            aside = in_fold(rows, self.folds, self.fold, self.split_seed)
            rows, test = rows.take(~aside), rows.take(aside)
        elif test is None:
            rows, test = self.split(rows, "test_fraction")
        train, val = self.split(rows, "val_fraction")
        require_variety(train.y)
        prepare, task = self.fit_inputs(train), _fitted_task(train, self.class_weights)
        self.train, self.val, self.test = (
            replace(prepare(part), task=task) for part in (train, val, test)
        )
        self.features, self.width = self.fit_features(self.train), len(self.train.inputs)
        sizes = f"{len(self.train):,} training, {len(self.val):,} validation and {len(test):,} test"
        log.info("%s: %s rows of %s inputs.", self.title, sizes, f"{len(self.train.inputs):,}")

    def split(self, rows: Rows, setting: str) -> tuple[Rows, Rows]:
        aside = set_aside(rows, getattr(self, setting), self.split_seed, setting)
        return rows.take(~aside), rows.take(aside)

    def keeping(self, kept: np.ndarray) -> Self:
        """A copy with only these inputs, given by their places in rising order."""
        data, data_parts = copy.copy(self), (self.train, self.val, self.test)
        data.train, data.val, data.test = (part.select(kept) for part in data_parts)
        data.kept, data.features = kept, self.fit_features(data.train)
        return data

    def named(self, names: tuple[str, ...]) -> Self:
        """A copy with only the inputs that have these names."""
        return self.keeping(np.flatnonzero(np.isin(self.train.inputs.names, names)))

    def intake(self) -> Intake:
        kept = None if self.kept is None else self.kept.tolist()
        return Intake(self.train.inputs, self.features, self.encoder(), kept, self.width)

    def train_dataloader(self) -> Batches:
        # The run's seed, read without drawing from the generator that sets the first weights.
        seed, size = torch.initial_seed(), self.suited_batch_size()
        batches = Batches(self.train, self.features, size, self.augmentation(), True, seed)
        if trainer := self._running_trainer():
            batches.rank, batches.ranks = trainer.global_rank, trainer.world_size
            rule = f"at least the number of processes, {batches.ranks}, which share each batch"
            require(min(size, len(self.train)) >= batches.ranks, "data.batch_size", size, rule)
        return self._placed(batches)

    def val_dataloader(self) -> Batches:
        """Clean rows only: noise must play no part in choosing the epoch."""
        return self._placed(Batches(self.val, self.features, EVALUATION_BATCH))

    def _running_trainer(self) -> Trainer | None:
        return self.trainer if self.trainer and self.trainer.state.status == "running" else None

    def _placed(self, batches: Batches) -> Batches:
        trainer = self._running_trainer()
        if trainer is None or trainer.strategy.root_device.type == "cpu":
            return batches
        return ResidentBatches.of(batches, trainer.strategy.root_device)

    def test_dataloader(self) -> dict[str, Batches]:
        return self.evaluation("test")

    def evaluation(self, split: str) -> dict[str, Batches]:
        """The `val` or `test` rows under the name `""`, and their variants under theirs."""
        plain = Batches(getattr(self, split), self.features, EVALUATION_BATCH)
        return {"": plain} | self.variants(split)


def _fitted_task(train: Rows, class_weights: bool) -> Task:
    if train.task.kind != "regression":
        return replace(train.task, weights=_weights(train)) if class_weights else train.task
    require(not class_weights, "class_weights", True, "false for regression")
    scaler = StandardScaler().fit(train.y)
    center, scale = np.nan_to_num(scaler.mean_), np.nan_to_num(scaler.scale_, nan=1)
    return replace(train.task, center=tuple(center.tolist()), scale=tuple(scale.tolist()))


def _weights(train: Rows) -> tuple[float, ...]:
    if train.task.kind == "labels":
        ratios = (train.y == 0).sum(0).clip(min=1) / (train.y == 1).sum(0).clip(min=1)
        return tuple(ratios.tolist())
    counts = np.bincount(train.y, minlength=len(train.task.outputs))
    return tuple((len(train) / np.count_nonzero(counts) / counts.clip(min=1)).tolist())
