"""What all data sets share: a seeded split, features fitted on training rows, and batches."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from gnn_pl.data.batches import Batches, Change
from gnn_pl.data.features import ColumnFeatures, CountFeatures, Features
from gnn_pl.data.rows import Rows, require_variety
from gnn_pl.errors import InputError, require, require_count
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
    """

    epochs: ClassVar[int | None] = None  # What suits this data set, where that has been measured.

    data_dir: Path | str | None = None
    val_fraction: float = 0.1
    test_fraction: float = 0.2
    split_seed: int = 0
    batch_size: int = 128

    def __post_init__(self) -> None:
        super().__init__()
        for name in ("val_fraction", "test_fraction"):
            value = getattr(self, name)
            require(isinstance(value, float) and 0 < value < 1, name, value, "above 0 and below 1")
        require_count("split_seed", self.split_seed, least=0)
        require_count("batch_size", self.batch_size)

    @abstractmethod
    def read(self) -> tuple[Rows, Rows | None]:
        """The training rows, and the test rows if the data set names any."""

    def fit_inputs(self, train: Rows) -> Callable[[Rows], Rows]:
        """Choose columns or fill gaps, from the training rows. Searches see the result."""
        return lambda rows: rows

    def fit_features(self, train: Rows) -> Features:
        """How the network's batches are encoded."""
        return (CountFeatures if sparse.issparse(train.x) else ColumnFeatures).fit(train.x)

    def augmentation(self) -> Change | None:
        return None

    def variants(self, split: str) -> dict[str, Batches]:
        """Altered copies of the `val` or `test` rows, on which robustness is measured."""
        return {}

    def suited_epochs(self) -> int:
        # Few rows need many epochs: what counts is the number of steps.
        return self.epochs or min(max(2000 // len(self.train_dataloader()), 20), 100)

    def folder(self, name: str) -> Path:
        return Path(self.data_dir or default_data_dir()).expanduser() / name

    def setup(self, stage: str | None = None) -> None:
        if hasattr(self, "features"):  # Lightning calls this before every stage.
            return
        rows, test = self.read()
        if test is None:
            rows, test = self.split(rows, "test_fraction")
        train, val = self.split(rows, "val_fraction")
        require_variety(train.y)
        prepare, task = self.fit_inputs(train), _with_scale(train)
        self.train, self.val, self.test = (
            replace(prepare(part), task=task) for part in (train, val, test)
        )
        self.features = self.fit_features(self.train)
        sizes = f"{len(self.train):,} training, {len(self.val):,} validation and {len(test):,} test"
        log.info(
            "%s: %s rows of %s inputs.", type(self).__name__, sizes, f"{len(self.train.inputs):,}"
        )

    def split(self, rows: Rows, setting: str) -> tuple[Rows, Rows]:
        """Set aside a share of the rows, as evenly from each class as their numbers allow."""
        fraction = getattr(self, setting)
        count = round(len(rows) * fraction)
        if not 0 < count < len(rows) - 1:
            raise InputError(
                f"{setting}={fraction} sets aside {count} of {len(rows)} rows. Choose a share "
                "that leaves rows on both sides."
            )
        order = np.random.default_rng(self.split_seed).permutation(len(rows))
        if rows.task.kind == "classes":
            order = order[np.argsort(rows.y[order], kind="stable")]
        aside = np.zeros(len(rows), bool)
        aside[order[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]] = True
        return rows.take(~aside), rows.take(aside)

    def train_dataloader(self) -> Batches:
        # The run's seed, read without drawing from the generator that sets the first weights.
        seed = torch.initial_seed()
        return Batches(self.train, self.features, self.batch_size, self.augmentation(), True, seed)

    def val_dataloader(self) -> Batches:
        """Clean rows only: noise must play no part in choosing the epoch."""
        return Batches(self.val, self.features, EVALUATION_BATCH)

    def test_dataloader(self) -> dict[str, Batches]:
        return self.evaluation("test")

    def evaluation(self, split: str) -> dict[str, Batches]:
        """The `val` or `test` rows under the name `""`, and their variants under theirs."""
        plain = Batches(getattr(self, split), self.features, EVALUATION_BATCH)
        return {"": plain} | self.variants(split)


def _with_scale(train: Rows) -> Task:
    if train.task.kind != "regression":
        return train.task
    scaler = StandardScaler().fit(train.y)
    center, scale = np.nan_to_num(scaler.mean_), np.nan_to_num(scaler.scale_, nan=1)
    return replace(train.task, center=tuple(center.tolist()), scale=tuple(scale.tolist()))
