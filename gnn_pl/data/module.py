"""What all data sets share: a seeded split, a preprocessor fitted on training rows, and batches."""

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
from gnn_pl.core.given import Given
from gnn_pl.core.privacy import safe_class_names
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
from gnn_pl.data.splits import in_fold, set_aside
from gnn_pl.formats.rules import CURRENT_RULES, Rules
from gnn_pl.mending.mender import Mender

EVALUATION_BATCH = 512
log = logging.getLogger(__name__)


def default_data_dir() -> Path:
    return Path(os.environ.get("GNN_PL_DATA") or "~/.cache/gnn_pl")


@dataclass(kw_only=True, eq=False)
class DataModule(Given, LightningDataModule, ABC):
    """A data set. Subclass it and write `read`.

    After `setup()`, `train`, `val` and `test` hold the rows, and `preprocessor` what was fitted on
    the first.

    Args:
        data_dir: Holds a folder for each data set. Default: `$GNN_PL_DATA` or `~/.cache/gnn_pl`.
        val_fraction: The share of the training rows set aside for validation.
        test_fraction: The share set aside for testing, where the data set has no test rows.
        split_seed: Fixes the split. It is apart from the run's seed, so that runs share a split.
        folds, fold: For cross-validation, test on part number `fold`, from 0, of `folds` parts.
        class_weights: Weigh the loss so that rare classes and labels count as much as common ones.
        batch_size: The rows in a training step, over all processes.

    Attributes:
        epochs: How many suit this data set, where that has been measured.
        unlabelled: More rows, whose `y` means nothing, if `read` sets it. They are encoded like the
            others, and a search that reads no target gets them too.
        is_user_data: Whether it is a user's own data, which is audited and screened.
        order_seed: Of the training batches' order and augmentation. A `Run` gives its own.
            In a Trainer of your own it is torch's, as for a `DataLoader`.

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
    overflow = cast(
        OverflowRows | None, None
    )  # More training rows, if the data is too long to hold.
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
            rule = f"from 0 to folds - 1. To run all: -m 'data.fold=range({self.folds})'. It"
            if not (type(self.fold) is int and self.fold in range(self.folds or 0)):
                raise InputError(f"fold must be {rule} is {self.fold}.")
        require_flag("class_weights", self.class_weights)
        self.kept: np.ndarray | None = None
        self.order_seed: int | None = None
        self.warnings: list[str] = []

    @abstractmethod
    def read(self) -> tuple[Rows, Rows | None]:
        """The training rows, and the test rows if the data set names any."""

    def fit_inputs(self, train: Rows) -> Callable[[Rows], Rows]:
        """Choose columns or fill gaps. Returns what does so to any rows, which searches then see.

        Args:
            train: The training rows, as `read` gave them.
        """
        return lambda rows: rows

    def fit_preprocessor(self, train: Rows) -> Preprocessor:
        """How the network's batches are made, and new rows are read. `inputs` is filled in later.

        By default dense columns are standardised, sparse counts get TF-IDF, and other sparse
        values are divided by their size.

        Args:
            train: The training rows, after `fit_inputs` and any screen.
        """
        if not sparse.issparse(train.x):
            scaling = StandardScaling.fit(train.x)
            if self.rules.hides_rare_values:
                scaling = scaling.made_safe(train.x)
            return Preprocessor(scaling=scaling)
        if are_counts(train.x, self.rules):
            return Preprocessor(scaling=CountScaling.fit(train.x))
        return Preprocessor(scaling=SparseScaling.fit(train.x, self.rules))

    def augmentation(self) -> Transform | None:
        """What alters each training batch before its scaling: `(x, generator)` to a new `x`."""
        return None

    def variants(self, split: str) -> dict[str, Batches]:
        """Altered copies of the `val` or `test` rows, on which robustness is measured.

        Args:
            split: `val` or `test`.
        """
        return {}

    def find_warnings(self, train: Rows) -> list[str]:
        """What may make the scores false. It goes to the log, the report and Python's warnings.

        Args:
            train: The training rows, as `read` gave them.
        """
        return []

    def row_names(self, rows: Rows) -> dict[str, Any]:
        """Columns of `(rows,)` by which a reader of `test_predictions.csv` finds each row.

        Args:
            rows: The test rows.
        """
        return {} if rows.lines is None else {"row": rows.lines}

    def test_labels(self, column: str) -> np.ndarray:
        """Give `(rows,)` of text, by which `gnn-evaluate` groups the test rows.

        Args:
            column: Any column of a table's file.
        """
        raise InputError(f"by={column} names a column, and {self.title} is no table. Leave it out.")

    def split_summary(self) -> str:
        """Say in a sentence how the rows were split, for the report."""
        how = f"Fold {self.fold} of {self.folds}" if self.folds else "Rows were set aside"
        how = (
            "The test rows are from a file of their own"
            if getattr(self, "test_path", None)
            else how
        )
        return f"{how}, with split_seed={self.split_seed}."

    def column_notes(self) -> dict[str, list[str]]:
        """For the log and the report: a table's columns, by how they were read."""
        return {}

    @property
    def title(self) -> str:
        """What the log and the report call it."""
        return Path(getattr(self, "path", None) or self.name or type(self).__name__).name

    @property
    def has_baselines(self) -> bool:
        """Whether a run scores simple models too, and lists its test predictions."""
        return self.is_user_data

    @property
    def is_sparse(self) -> bool:
        """Whether `x` is a CSR array."""
        return bool(sparse.issparse(self.train.x))

    @property
    def training_rows(self) -> int:
        """Their number, with any that wait on disk."""
        return len(self.train) + len(self.overflow or ())

    @property
    def steps_per_epoch(self) -> int:
        """The number of training batches."""
        return -(-self.training_rows // self.suited_batch_size())

    def suited_batch_size(self) -> int:
        """`batch_size`, or what suits the rows if that is `None`."""
        return self.batch_size or 128

    def suited_lr(self) -> float:
        """The peak learning rate, unless a recipe or the user gives one."""
        # Adam moves every weight alike, so the more inputs a unit has, the further its sum moves.
        return 0.003 if self.is_sparse else min(0.064 / len(self.train.inputs) ** 0.5, 0.008)

    def suited_weight_decay(self) -> float:
        """AdamW's decay, unless a recipe or the user gives one."""
        return 0.1

    def suited_epochs(self) -> int:
        """The number of epochs, unless a recipe or the user gives one."""
        # Few rows need many epochs: what counts is the number of steps.
        return self.epochs or min(max(2000 // self.steps_per_epoch, 20), 100)

    def folder(self, name: str) -> Path:
        """Where a data set's files are.

        Args:
            name: That of its folder in `data_dir`.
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
            rows, test = self._with_copies_together(rows, test)
        if self.folds is not None and self.fold is not None:
            if test is not None:
                raise InputError("folds cannot be used with test rows of their own. Leave one out.")
            rows, test = self._split_for_fold(rows, self.folds, self.fold)
        elif test is None:
            rows, test = self.split_rows(rows, "test_fraction")
        train, val = self.split_rows(rows, "val_fraction")
        if train.task.outputs:
            require_variety(train.y)
        counted = weighted_targets(train) if self.class_weights else train.y
        prepare, task = self.fit_inputs(train), train.task.fitted(counted, self.class_weights)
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
        """Refuse targets that would make every score false.

        Args:
            parts: What `read` gave.
        """

    def identity(self, rows: Rows) -> RowIdentity:
        """What tells whether rows are copies of each other. By default, all of their inputs.

        Args:
            rows: As `read` gave them.
        """
        words = rows.inputs.kind == "words"
        x = CountMatrix(rows.x, rows.inputs.names) if words else rows.x
        return RowIdentity([x], rows.y, never_by_chance=bool(rows.inputs.image_shape))

    def _with_copies_together(self, rows: Rows, test: Rows | None) -> tuple[Rows, Rows | None]:
        """Mark the copies among `rows`, and leave out those of the given `test` rows."""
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
        return rows.take(~copied), test

    def _hide_rare_classes(self) -> None:
        """The model stores a class's name only if several rows outside the test rows have it."""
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
        """The rows that stay, and those set aside evenly from each class.

        Args:
            rows: Those to divide.
            setting: `val_fraction` or `test_fraction`.
        """
        aside = self._set_aside(rows, setting)
        return rows.take(~aside), rows.take(aside)

    def _split_for_fold(self, rows: Rows, folds: int, fold: int) -> tuple[Rows, Rows]:
        aside = in_fold(rows, folds, fold, self.split_seed, self.rules)
        return rows.take(~aside), rows.take(aside)

    def _set_aside(self, rows: Rows, setting: str) -> np.ndarray:
        fraction = getattr(self, setting)
        return set_aside(rows, fraction, self.split_seed, setting, self.rules)

    def select_inputs(self, kept: np.ndarray) -> Self:
        """A copy with only some of the inputs.

        Args:
            kept: Their places, in rising order.
        """
        data, data_parts = copy.copy(self), (self.train, self.val, self.test)
        data.train, data.val, data.test = (part.select(kept) for part in data_parts)
        data.kept, data.unlabelled = kept, self.unlabelled and self.unlabelled.select(kept)
        data._fit_preprocessor()
        return data

    def select_named_inputs(self, names: tuple[str, ...]) -> Self:
        """A copy with only some of the inputs.

        Args:
            names: Theirs.
        """
        return self.select_inputs(np.flatnonzero(np.isin(self.train.inputs.names, names)))

    def fingerprint(self) -> str:
        """A hash of the training, validation and test rows."""
        each = self.train, self.val, self.test, *filter(None, [self.unlabelled])
        parts = [part.fingerprint()[:16] for part in each]
        return "-".join(parts + ([f"{self.overflow.checksum:x}"] if self.overflow else []))

    def follow_rules(self, rules: Rules, rows: str | None = None) -> None:
        """Read and split by an earlier release's rules, as a run that was begun then must.

        Args:
            rules: Those of the run's `run.json`. If they differ, `setup` will read again.
            rows: The run's `fingerprint`. Rows that already have it stay, as the user left them.
        """
        if rules != self.rules:
            self.rules = rules
            if vars(self).pop("preprocessor", None) and rows and rows == self.fingerprint():
                self._fit_preprocessor()

    def with_seed(self, seed: int) -> Self:
        """A copy whose batches come in another order.

        Args:
            seed: Of the order, and of the augmentation.
        """
        data = copy.copy(self)
        data.order_seed = seed
        return data

    def with_mender(self, mender: Mender | None) -> Self:
        """Make a copy whose batches are mended.

        Args:
            mender: A fitted `Mender`, or `None` to take one away.
        """
        data, scaling = copy.copy(self), without_mender(self.preprocessor.scaling)
        scaling = MendedScaling(mender, scaling) if mender else scaling
        data.preprocessor = replace(self.preprocessor, scaling=scaling)
        return data

    def train_and_unlabelled(self) -> Rows:
        """The training rows and the `unlabelled` ones, for what never looks at `y`."""
        train = replace(self.train.resampled(), groups=None)
        return train.joined(self.unlabelled) if self.unlabelled else train

    def for_member(self, number: int) -> Self:
        """A copy with other validation rows, for a member of an ensemble.

        Args:
            number: The member's. The first, 0, has this data's own.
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
        size, scaling = self.suited_batch_size(), self.preprocessor.scaling
        seed = torch.initial_seed() if self.order_seed is None else self.order_seed
        batches = Batches(self.train, scaling, size, self.augmentation(), True, seed)
        if self.overflow:
            batches = OverflowBatches(**vars(batches), overflow=self.overflow, kept=self.kept)
        if trainer := self._running_trainer():
            batches.rank, batches.ranks = trainer.global_rank, trainer.world_size
            rule = f"at least the number of processes, {batches.ranks}, which share each batch"
            require(min(size, len(self.train)) >= batches.ranks, "data.batch_size", size, rule)
        return self._placed(batches)

    def val_dataloader(self) -> Batches:
        """Clean rows only: noise must play no part in choosing the epoch."""
        return self._placed(Batches(self.val, self.preprocessor.scaling, EVALUATION_BATCH))

    def _running_trainer(self) -> Trainer | None:
        return self.trainer if self.trainer and self.trainer.state.status == "running" else None

    def _placed(self, batches: Batches) -> Batches:
        trainer = self._running_trainer()
        if trainer is None or trainer.strategy.root_device.type == "cpu":
            return batches
        return DeviceBatches.of(batches, trainer.strategy.root_device)

    def test_dataloader(self) -> dict[str, Batches]:
        return self.evaluation("test")

    def evaluation(self, split: str) -> dict[str, Batches]:
        """The `val` or `test` rows under the name `""`, and their variants under theirs.

        Args:
            split: `val` or `test`.
        """
        plain = Batches(getattr(self, split), self.preprocessor.scaling, EVALUATION_BATCH)
        return {"": plain} | self.variants(split)
