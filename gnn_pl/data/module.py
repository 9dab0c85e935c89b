"""The base of all data sets: a seeded split, a fitted preprocessor, and batches."""

import copy
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from scipy import sparse

from gnn_pl.core.alerts import alert
from gnn_pl.core.errors import InputError, require, require_count, require_flag
from gnn_pl.core.explicit_settings import TracksExplicitSettings
from gnn_pl.core.privacy import safe_class_names
from gnn_pl.data import disk
from gnn_pl.data.batches import Batches, Transform
from gnn_pl.data.copies import RowIdentity
from gnn_pl.data.device_batches import DeviceBatches
from gnn_pl.data.overflow import OverflowBatches, OverflowRows
from gnn_pl.data.preprocessing.count_matrix import CountMatrix
from gnn_pl.data.preprocessing.mender_scaling import MendedScaling, without_mender
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.data.preprocessing.scaling import (
    CountScaling,
    SparseScaling,
    StandardScaling,
    are_counts,
)
from gnn_pl.data.rows import Rows, require_variety, weighted_targets
from gnn_pl.data.splits import fold_mask, held_out_mask
from gnn_pl.formats.rules import CURRENT_RULES, Rules
from gnn_pl.mending.mender import Mender

EVALUATION_BATCH = 512
log = logging.getLogger(__name__)


def default_data_dir() -> Path:
    """Return the folder that holds the downloaded data sets, unless `data_dir` names another."""
    return Path(os.environ.get("GNN_PL_DATA") or "~/.cache/gnn_pl")


@dataclass(kw_only=True, eq=False)
class DataModule(TracksExplicitSettings, LightningDataModule, ABC):
    """A data set. Subclass it and write `read`.

    After `setup()`, `train`, `val` and `test` hold the rows, and `preprocessor` holds what was
    fitted on the training rows.

    Args:
        data_dir: Holds a folder for each data set. Default: `$GNN_PL_DATA` or `~/.cache/gnn_pl`.
        val_fraction: The share of the training rows set aside for validation.
        test_fraction: The share set aside for testing, where the data set has no test rows.
        split_seed: The seed of the split. It is not the run's seed, so that runs share a split.
        folds, fold: For cross-validation, test on part number `fold`, from 0, of `folds` parts.
        class_weights: Weigh the loss so that rare classes and labels count as much as common ones.
        batch_size: The rows in a training step, over all processes.

    Attributes:
        epochs: The default number of epochs, if it has been tuned for this data set.
        unlabelled: Rows without targets, if `read` sets it. They are encoded like the others,
            and a search that reads no target gets them too.
        is_user_data: Whether the user supplied the data, which is then audited and screened.
        order_seed: The seed of the training batches' order and augmentation. A `Run` sets it.
            Otherwise it is torch's seed, as for a `DataLoader`.

    >>> class Parity(DataModule):
    ...     def read(self):
    ...         x = np.random.default_rng(0).integers(2, size=(100, 3))
    ...         return Rows.from_arrays(x, x.sum(1) % 2), None
    >>> data = Parity()
    >>> data.setup()
    >>> len(data.train), len(data.val), len(data.test)
    (72, 8, 20)
    """

    epochs: ClassVar[int | None] = None
    is_user_data: ClassVar[bool] = False
    rules = CURRENT_RULES  # How the data is read and split. A resumed run keeps its own rules.
    overflow = cast(OverflowRows | None, None)  # Training rows beyond `max_rows`, on disk.
    unlabelled = cast(Rows | None, None)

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
            if not (type(self.fold) is int and self.fold in range(self.folds or 0)):
                raise InputError(
                    f"fold must be from 0 to folds - 1, but is {self.fold}. To run all folds: "
                    f"-m 'data.fold=range({self.folds})'"
                )
        require_flag("class_weights", self.class_weights)
        self.kept: np.ndarray | None = None
        self.order_seed: int | None = None
        self.warnings: list[str] = []

    @abstractmethod
    def read(self) -> tuple[Rows, Rows | None]:
        """Return the training rows, and the test rows or `None` if they are to be split off."""

    def fit_inputs(self, train: Rows) -> Callable[[Rows], Rows]:
        """Fit any choice of columns or filling of missing values, and return what applies it.

        The function that is returned takes any rows. Searches see its result.

        Args:
            train: The training rows, as `read` returned them.
        """
        return lambda rows: rows

    def fit_preprocessor(self, train: Rows) -> Preprocessor:
        """Fit what scales the network's batches and reads new rows. `inputs` is filled in later.

        By default, dense columns are standardised, sparse counts get TF-IDF, and each column of
        other sparse values is divided by its typical size.

        Args:
            train: The training rows, after `fit_inputs` and any screen.
        """
        if not sparse.issparse(train.x):
            parts = []
            for block in disk.column_blocks(train.x):
                part = StandardScaling.fit(block)
                parts.append(part.made_safe(block) if self.rules.hides_rare_values else part)
            mean, scale = torch.cat([p.mean for p in parts]), torch.cat([p.scale for p in parts])
            return Preprocessor(scaling=StandardScaling(mean, scale))
        if are_counts(train.x, self.rules):
            return Preprocessor(scaling=CountScaling.fit(train.x))
        return Preprocessor(scaling=SparseScaling.fit(train.x, self.rules))

    def augmentation(self) -> Transform | None:
        """Return a function `(x, generator) -> x` for training batches, applied before scaling."""
        return None

    def variants(self, split: str) -> dict[str, Batches]:
        """Return batches of corrupted `val` or `test` rows by name, to measure robustness on.

        Args:
            split: `val` or `test`.
        """
        return {}

    def find_warnings(self, train: Rows) -> list[str]:
        """Return a message for each problem that may make the scores misleading.

        Args:
            train: The training rows, as `read` returned them.
        """
        return []

    def row_names(self, rows: Rows) -> dict[str, Any]:
        """Return columns of `(rows,)` that identify each row in `test_predictions.csv`.

        Args:
            rows: The test rows.
        """
        return {} if rows.lines is None else {"row": rows.lines}

    def test_labels(self, column: str) -> np.ndarray:
        """Return `(rows,)` of text, by which `gnn-evaluate` groups the test rows.

        Args:
            column: Any column of a table's file.
        """
        raise InputError(
            f"by={column} names a column, and {self.title} is not a table. Leave it out."
        )

    def split_summary(self) -> str:
        """Say in a sentence how the rows were split, for the report."""
        how = f"Fold {self.fold} of {self.folds}" if self.folds else "Rows were set aside"
        if getattr(self, "test_path", None):
            how = "The test rows are from a file of their own"
        return f"{how}, with split_seed={self.split_seed}."

    def column_notes(self) -> dict[str, list[str]]:
        """Return a table's column names, grouped by how they were read, for the log and report."""
        return {}

    @property
    def title(self) -> str:
        """The data set's name in the log and the report."""
        return Path(getattr(self, "path", None) or self.name or type(self).__name__).name

    @property
    def has_baselines(self) -> bool:
        """Whether a run scores simple models too, and lists its test predictions."""
        return self.is_user_data

    @property
    def is_sparse(self) -> bool:
        """Whether `x` is a CSR array."""
        return disk.is_sparse(self.train.x)

    @property
    def training_rows(self) -> int:
        """The number of training rows, including the `overflow`."""
        return len(self.train) + len(self.overflow or ())

    @property
    def steps_per_epoch(self) -> int:
        """The number of training batches."""
        return -(-self.training_rows // self.training_batch_size())

    def training_batch_size(self) -> int:
        """Give `batch_size`, or if that is `None`, a size that fits the number of rows."""
        return self.batch_size or 128

    @property
    def fewest_steps(self) -> int:
        """The number of training steps below which a run's default adds epochs."""
        return 0

    def folder(self, name: str) -> Path:
        """Return the folder of a data set's files.

        Args:
            name: The folder's name in `data_dir`.
        """
        return Path(self.data_dir or default_data_dir()).expanduser() / name

    def setup(self, stage: str | None = None) -> None:
        # Lightning calls this before every stage.
        if isinstance(getattr(self, "preprocessor", None), Preprocessor):
            return
        self.unlabelled = self.overflow = None
        rows, test = self.read()
        if self.rules.refuses_missing_codes:
            self.check_targets([rows] if test is None else [rows, test])
        if self.rules.keeps_copies_together:
            rows, test = self._group_copies(rows, test)
        if self.folds is not None and self.fold is not None:
            if test is not None:
                raise InputError("folds cannot be used with test rows of their own. Leave one out.")
            rows, test = self._split_for_fold(rows, self.folds, self.fold)
        elif test is None:
            rows, test = self.split_rows(rows, "test_fraction")
        train, val = self.split_rows(rows, "val_fraction")
        if train.task.outputs:
            require_variety(train.y)
        targets = weighted_targets(train) if self.class_weights else train.y
        prepare, task = self.fit_inputs(train), train.task.fitted(targets, self.class_weights)
        self.train, self.val, self.test = (
            replace(prepare(part), task=task) for part in (train, val, test)
        )
        self.unlabelled = self.unlabelled and replace(prepare(self.unlabelled), task=task)
        self.width = len(self.train.inputs)
        self._fit_preprocessor()
        sizes = f"{len(self.train):,} training, {len(self.val):,} validation and {len(test):,} test"
        log.info("%s: %s rows of %s inputs.", self.title, sizes, f"{len(self.train.inputs):,}")
        self.warnings = self.find_warnings(train)
        for message in self.warnings:
            alert(message)
        if self.is_user_data and task.has_classes and self.rules.hides_rare_values:
            self._hide_rare_classes()

    def check_targets(self, parts: Sequence[Rows]) -> None:
        """Raise an `InputError` if the targets would make every score meaningless.

        Args:
            parts: The rows that `read` returned.
        """

    def identity(self, rows: Rows) -> RowIdentity:
        """Return what finds duplicates among rows. By default it compares all of their inputs.

        Args:
            rows: Rows that `read` returned.
        """
        words = rows.inputs.kind == "words"
        x = CountMatrix(rows.x, rows.inputs.names) if words else rows.x
        return RowIdentity([x], rows.y, never_by_chance=bool(rows.inputs.image_shape))

    def _group_copies(self, rows: Rows, test: Rows | None) -> tuple[Rows, Rows | None]:
        """Mark the duplicates among `rows`, and drop the rows that duplicate a `test` row."""
        identity = self.identity(rows)
        rows = replace(rows, copies=identity.copies())
        if rows.copies is not None:
            message = "%d rows are copies of others, and stay with them in every split."
            log.info(message, len(rows) - len(np.unique(rows.copies)))
        if not test or not (copied := identity.copied_in(self.identity(test))).any():
            return rows, test
        if copied.mean() > 0.5:
            log.warning(
                "The test rows are copies of most training rows, so they cannot test the model. "
                "Other test rows are split off."
            )
            return rows, None
        log.warning("%d training rows are copies of test rows, and are left out.", copied.sum())
        return rows.subset(~copied), test

    def _hide_rare_classes(self) -> None:
        """Replace the name of each class that too few training and validation rows have."""
        task, y = self.train.task, np.r_[self.train.without_copies().y, self.val.without_copies().y]
        rows = np.bincount(y, minlength=len(task.outputs))
        if self.overflow:
            rows = rows + self.overflow.class_counts
        task = replace(task, outputs=safe_class_names(task.outputs, rows))
        self.train, self.val, self.test = (
            replace(part, task=task) for part in (self.train, self.val, self.test)
        )
        self.unlabelled = self.unlabelled and replace(self.unlabelled, task=task)

    def split_rows(self, rows: Rows, setting: str) -> tuple[Rows, Rows]:
        """Split rows, stratified by class, and return those that remain and those held out.

        Args:
            rows: The rows to split.
            setting: The setting that gives the held-out share: `val_fraction` or `test_fraction`.
        """
        held_out = self._held_out_mask(rows, setting)
        return rows.subset(~held_out), rows.subset(held_out)

    def _split_for_fold(self, rows: Rows, folds: int, fold: int) -> tuple[Rows, Rows]:
        held_out = fold_mask(rows, folds, fold, self.split_seed, self.rules)
        return rows.subset(~held_out), rows.subset(held_out)

    def _held_out_mask(self, rows: Rows, setting: str) -> np.ndarray:
        fraction = getattr(self, setting)
        return held_out_mask(rows, fraction, self.split_seed, setting, self.rules)

    def select_inputs(self, kept: np.ndarray) -> Self:
        """Return a copy with only some of the inputs.

        Args:
            kept: The indices of the inputs to keep, in ascending order.
        """
        data, data_parts = copy.copy(self), (self.train, self.val, self.test)
        data.train, data.val, data.test = (part.select(kept) for part in data_parts)
        data.kept, data.unlabelled = kept, self.unlabelled and self.unlabelled.select(kept)
        data._fit_preprocessor()
        return data

    def select_named_inputs(self, names: tuple[str, ...]) -> Self:
        """Return a copy with only some of the inputs.

        Args:
            names: The names of the inputs to keep.
        """
        return self.select_inputs(np.flatnonzero(np.isin(self.train.inputs.names, names)))

    def fingerprint(self) -> str:
        """Return a hash of the training, validation and test rows."""
        each = self.train, self.val, self.test, *filter(None, [self.unlabelled])
        parts = [part.fingerprint()[:16] for part in each]
        return "-".join(parts + ([f"{self.overflow.checksum:x}"] if self.overflow else []))

    def follow_rules(self, rules: Rules, rows: str | None = None) -> None:
        """Read and split by the rules of an earlier release, to resume a run that it started.

        Args:
            rules: The rules in the run's `run.json`. If they differ, `setup` will read again.
            rows: The run's `fingerprint`. If the current rows match it, they are not read again.
        """
        if rules != self.rules:
            self.rules = rules
            if vars(self).pop("preprocessor", None) and rows and rows == self.fingerprint():
                self._fit_preprocessor()

    def with_seed(self, seed: int) -> Self:
        """Return a copy whose training batches come in another order.

        Args:
            seed: The seed of the order and of the augmentation.
        """
        data = copy.copy(self)
        data.order_seed = seed
        return data

    def with_mender(self, mender: Mender | None) -> Self:
        """Return a copy whose batches pass through a mender.

        Args:
            mender: A fitted `Mender`, or `None` to take one away.
        """
        data, scaling = copy.copy(self), without_mender(self.preprocessor.scaling)
        scaling = MendedScaling(mender, scaling) if mender else scaling
        data.preprocessor = replace(self.preprocessor, scaling=scaling)
        return data

    def train_and_unlabelled(self) -> Rows:
        """Return the training rows and the `unlabelled` ones, for a search that ignores `y`."""
        train = replace(self.train.resampled(), groups=None)
        return train.joined(self.unlabelled) if self.unlabelled else train

    def for_member(self, number: int) -> Self:
        """Return a copy with other validation rows, for one member of an ensemble.

        Args:
            number: The member's number. Member 0 keeps the current validation rows.
        """
        data = copy.copy(self)
        if number:
            data.split_seed = self.split_seed + number
            data.train, data.val = data.split_rows(self.train.joined(self.val), "val_fraction")
        return data

    def _fit_preprocessor(self) -> None:
        kept = None if self.kept is None else self.kept.tolist()
        fitted, inputs = self.fit_preprocessor(self.train), self.train.inputs
        self.preprocessor: Preprocessor = replace(
            fitted, inputs=inputs, kept=kept, width=self.width, rules=self.rules
        )

    def train_dataloader(self) -> Batches:
        size, scaling = self.training_batch_size(), self.preprocessor.scaling
        seed = torch.initial_seed() if self.order_seed is None else self.order_seed
        batches = Batches(self.train, scaling, size, self.augmentation(), True, seed)
        batches.evens_last_batches = self.rules.evens_last_batches
        if self.overflow:
            batches = OverflowBatches(**vars(batches), overflow=self.overflow, kept=self.kept)
        if trainer := self._running_trainer():
            batches.rank, batches.ranks = trainer.global_rank, trainer.world_size
            rule = f"at least the number of processes, {batches.ranks}, which share each batch"
            require(min(size, len(self.train)) >= batches.ranks, "data.batch_size", size, rule)
        return self._on_device(batches)

    def val_dataloader(self) -> Batches:
        """Return the validation batches, without noise, so that noise cannot choose the epoch."""
        rows, trainer = self.val, self._running_trainer()
        if trainer and 1 < trainer.world_size <= len(rows):  # Each rank scores its own share.
            shares = np.array_split(np.arange(len(rows)), trainer.world_size)
            rows = rows.subset(shares[trainer.global_rank])
        return self._on_device(Batches(rows, self.preprocessor.scaling, EVALUATION_BATCH))

    def _running_trainer(self) -> Trainer | None:
        return self.trainer if self.trainer and self.trainer.state.status == "running" else None

    def _on_device(self, batches: Batches) -> Batches:
        trainer = self._running_trainer()
        if trainer is None or trainer.strategy.root_device.type == "cpu":
            return batches
        return DeviceBatches.of(batches, trainer.strategy.root_device)

    def test_dataloader(self) -> dict[str, Batches]:
        return self.evaluation("test")

    def evaluation(self, split: str) -> dict[str, Batches]:
        """Return the `val` or `test` batches under the key `""`, and their `variants` by name.

        Args:
            split: `val` or `test`.
        """
        plain = Batches(getattr(self, split), self.preprocessor.scaling, EVALUATION_BATCH)
        return {"": plain} | self.variants(split)
