"""The LightningModule that trains any network with any rule."""

import io
import math
from collections import defaultdict
from collections.abc import Mapping, Sized
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, Self, cast

import fsspec
import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DistributedSampler

from gnn_pl.core import ranks
from gnn_pl.core.errors import InputError, require, require_choice, require_number
from gnn_pl.core.structure import Structure
from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.losses import with_label_smoothing
from gnn_pl.data.batches import Batches
from gnn_pl.data.module import DataModule
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.formats.checkpoint import KEY
from gnn_pl.inference.checkpoint import (
    checkpoint_errors,
    describe_model,
    model_description,
    read_checkpoint,
    stored_structure,
)
from gnn_pl.inference.model import build_untrained_model
from gnn_pl.lightning.local_strategy import LocalStrategy
from gnn_pl.lightning.metric import Scores
from gnn_pl.lightning.optimizers import new_adamw, new_muon
from gnn_pl.lightning.schedules import SCHEDULES, one_cycle
from gnn_pl.methods.base import method_of
from gnn_pl.methods.catalog import build_rule, describe_rule
from gnn_pl.nn.ensemble import EachMember, over_members
from gnn_pl.nn.network import Network
from gnn_pl.nn.rules import BP, Rule

# Reading a loss makes a GPU wait, and `self.log` costs as much as a small step. Both are batched.
_STEPS_BETWEEN_CHECKS = 50


class TrainingModule(LightningModule):
    """Train `network` on `(x, y)` batches with AdamW or Muon, and one cycle of the learning rate.

    Each epoch it logs `train/loss` and the rule's own values. Validation and testing log `loss`
    and `accuracy`, `auc` or `r2` under `val/` and `test/`, or under `test/<name>/` for a
    dictionary of loaders.

    Args:
        network: Maps `(rows, inputs)` to `(rows, outputs)`.
        rule: The learning rule. By default it is backpropagation.
        task: `classes`, `labels` or `regression`, or a `Task`, which also names the outputs.
        lr: The learning rate at its peak.
        weight_decay: The decoupled weight decay, as in AdamW.
        optimizer: `adamw` or `muon`. By default Muon for bundles, and AdamW for other networks.
        schedule: How the learning rate falls after its warm-up: `cosine` or `linear`.
        label_smoothing: For classes, the share of each training target that is spread evenly over
            all classes.

    >>> from pytorch_lightning import Trainer
    >>> from torch.utils.data import DataLoader, TensorDataset
    >>> batches = DataLoader(TensorDataset(torch.eye(2), torch.arange(2)), batch_size=2)
    >>> trainer = Trainer(max_epochs=2, accelerator="cpu", logger=False, enable_progress_bar=False,
    ...                   enable_model_summary=False)
    >>> trainer.fit(TrainingModule(nn.Linear(2, 2)), batches)
    >>> list(trainer.callback_metrics)
    ['train/loss']
    """

    def __init__(
        self,
        network: nn.Module,
        rule: Rule | None = None,
        task: Task | str = "classes",
        lr: float = 0.008,
        weight_decay: float = 0.1,
        optimizer: str | None = None,
        schedule: str = "cosine",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        self.task = task if isinstance(task, Task) else Task(task, ())
        check_optimizer(self.task, lr, weight_decay, optimizer, schedule, label_smoothing)
        self._optimizer_name = optimizer or method_of(network).optimizer
        self.network, self.rule = network, BP() if rule is None else rule
        self.lr, self.weight_decay = lr, weight_decay
        self.schedule, self.label_smoothing = schedule, label_smoothing
        self.preprocessor = Preprocessor()
        # For a user's own network, which need not keep its structure and settings.
        self.built_from: tuple[Structure | None, dict[str, Any]] = None, {}
        self._recent: list[dict[str, Tensor]] = []
        self._epoch_values: dict[str, list[Tensor]] = defaultdict(list)
        self._scores: dict[int, Scores] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets the running hook's name some 40 times a step. For a plain attribute, skip
        # torch's checks for a parameter or a module, which would cost a tenth of a small step.
        if (value is None or type(value) is str) and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)

    def configure_optimizers(self) -> Any:
        optimizer = self._new_optimizer()
        steps = self.trainer.estimated_stepping_batches
        schedule = LambdaLR(optimizer, partial(one_cycle, steps, schedule=self.schedule))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _new_optimizer(self) -> torch.optim.Optimizer:
        rates = self.lr, self.weight_decay
        if self._optimizer_name == "muon":
            data = getattr(self.trainer, "datamodule", None)
            rules = data.rules if isinstance(data, DataModule) else self.preprocessor.rules
            muon = new_muon(self.network, self.rule, *rates, rules.muon_asks_network)
            # Between nodes or GPUs, sending the shares may take longer than computing them.
            is_local = self.trainer.num_nodes == 1 and self.device.type == "cpu"
            is_plain_ddp = type(self.trainer.strategy) in (DDPStrategy, LocalStrategy)
            muon.shares_work = is_local and is_plain_ddp
            return muon
        # Under mixed precision, Lightning refuses to clip for a fused optimiser.
        fused = not (self.trainer.gradient_clip_val and "mixed" in self.trainer.precision)
        return new_adamw(self, *rates, fused)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = self._description

    @cached_property
    def _description(self) -> dict[str, Any]:
        task, preprocessor = self.task, self.preprocessor
        if isinstance(data := getattr(self.trainer, "datamodule", None), DataModule):
            task, preprocessor = data.train.task, data.preprocessor
        training: dict[str, Any] = {"lr": float(self.lr), "weight_decay": float(self.weight_decay)}
        training |= {"rule": describe_rule(self.rule), "schedule": self.schedule}
        training |= {"label_smoothing": float(self.label_smoothing)}
        if self._optimizer_name != method_of(self.network).optimizer:
            training["optimizer"] = self._optimizer_name
        description = describe_model(self.network, task, preprocessor, *self.built_from)
        return description | {"training": training}

    @classmethod
    def load_from_checkpoint(
        cls,
        checkpoint_path: Path | str | IO[bytes],
        map_location: Any = None,
        hparams_file: Path | str | None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """Load the module with its network, rule, task and optimiser settings.

        Args:
            checkpoint_path: A checkpoint of a `TrainingModule`, such as a run's `model.ckpt`.
            map_location, hparams_file, strict, weights_only: As in Lightning. Unless
                `weights_only` is false, no code in the file is run.
            kwargs: Arguments of the constructor, in place of the stored ones. A network of your
                own must be given, as for `load_model`.
        """
        load: Any = super().load_from_checkpoint
        if cls.__init__ is not TrainingModule.__init__:  # A subclass knows its own arguments.
            arguments = checkpoint_path, map_location, hparams_file, strict, weights_only
            return cast(Self, load(*arguments, **kwargs))
        safe = weights_only is not False
        with checkpoint_errors(checkpoint_path):
            content = _bytes_of(checkpoint_path)
            checkpoint = read_checkpoint(io.BytesIO(content), safe)
        if KEY not in checkpoint and "network" in kwargs:  # Lightning's part is then enough.
            return cast(
                Self, load(io.BytesIO(content), map_location, hparams_file, strict, safe, **kwargs)
            )
        with checkpoint_errors(checkpoint_path):
            about = model_description(checkpoint)
            model = build_untrained_model(about, kwargs.pop("network", None))
            stored = about["training"]
            rule = kwargs.pop("rule") if "rule" in kwargs else build_rule(stored["rule"])
        settings = stored | {"network": model.network, "rule": rule, "task": model.task} | kwargs
        module = load(io.BytesIO(content), map_location, hparams_file, strict, safe, **settings)
        module.preprocessor = model.preprocessor
        module.built_from = stored_structure(about), about["network"]["settings"]
        return cast(Self, module)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_index: int) -> Tensor:
        energy = with_label_smoothing(self.task.loss, self.label_smoothing)
        if isinstance(self.network, Network) and self.network.has_members:
            loss, values = self.rule(EachMember(self.network), over_members(energy), *batch)
        else:
            loss, values = self.rule(self.network, energy, *batch)
        self._recent.append({name: v.detach() for name, v in {"loss": loss, **values}.items()})
        if len(self._recent) == _STEPS_BETWEEN_CHECKS:
            self._collect_recent_steps()
        return ranks.scale_loss_by_rows(loss, len(batch[1]))

    def on_train_epoch_end(self) -> None:
        self._collect_recent_steps()
        means = {f"train/{name}": torch.cat(v).mean() for name, v in self._epoch_values.items()}
        self.log_dict(means, sync_dist=True)
        self._epoch_values.clear()

    def _collect_recent_steps(self) -> None:
        if not self._recent:
            return
        for name in dict.fromkeys(name for step in self._recent for name in step):
            self._epoch_values[name].append(
                torch.stack([step[name] for step in self._recent if name in step]).float()
            )
        self._recent.clear()
        # The loss is averaged over all processes, so that they stop together.
        self._require_finite(float(ranks.mean_of_batch(self._epoch_values["loss"][-1].sum(), 1)))

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise InputError(
                f"The loss turned NaN or infinite in epoch {self.current_epoch + 1}. Lower the "
                f"learning rate (lr={self.lr}), and check the inputs for NaN or huge values."
            )

    def validation_step(
        self, batch: tuple[Tensor, Tensor], batch_index: int, dataloader_idx: int = 0
    ) -> None:
        if dataloader_idx not in self._scores:
            # Detailed scores would slow down each epoch, and clutter the scores under noise.
            detailed = self.trainer.state.fn != "fit" and dataloader_idx == 0
            self._scores[dataloader_idx] = Scores(self.task, detailed).to(self.device)
        self._scores[dataloader_idx].update(self.network(batch[0]), batch[1])

    def test_step(
        self, batch: tuple[Tensor, Tensor], batch_index: int, dataloader_idx: int = 0
    ) -> None:
        self.validation_step(batch, batch_index, dataloader_idx)

    def predict_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> Tensor:
        return self.network(batch if isinstance(batch, Tensor) else batch[0])

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val", self.trainer.val_dataloaders)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test", self.trainer.test_dataloaders)

    def _log_scores(self, split: str, loaders: Any) -> None:
        collected, self._scores = self._scores, {}
        for index, metric in collected.items():
            variant = list(loaders)[index] if isinstance(loaders, Mapping) else str(index or "")
            metric.keep(_unpadded_rows(loader := _loader(loaders, index)))
            if isinstance(loader, Batches) and loader.rows.weights is not None:
                weights = loader.rows.weights[: metric.rows]
                metric.weights = np.concatenate(ranks.all_gather(weights))
            prefix = f"{split}/{variant}/" if variant else f"{split}/"
            scores = metric.compute()
            self._require_finite(scores["loss"])
            self.log_dict({prefix + name: v for name, v in scores.items()}, sync_dist=True)


def _bytes_of(source: Path | str | IO[bytes]) -> bytes:
    if not isinstance(source, Path | str):
        return source.read()
    with fsspec.open(str(source), expand=False) as file:  # As Lightning opens s3:// and the like.
        return bytes(file.read())


def _loader(loaders: Any, index: int) -> Any:
    loaders = list(loaders.values()) if isinstance(loaders, Mapping) else loaders
    return loaders[index] if isinstance(loaders, list | tuple) else loaders


def _unpadded_rows(loader: Any) -> int | None:
    """Count this process's rows, without the repeats that Lightning adds as padding."""
    sampler: Any = getattr(loader, "sampler", None)
    if not isinstance(sampler, DistributedSampler):
        return None
    return len(range(sampler.rank, len(cast(Sized, sampler.dataset)), sampler.num_replicas))


def check_optimizer(
    task: Task,
    lr: float,
    weight_decay: float,
    name: str | None,
    schedule: str,
    label_smoothing: float,
) -> None:
    """Raise an `InputError` if a setting of the optimiser is invalid."""
    if name is not None:
        require_choice("optimizer.name", name, ("adamw", "muon"))
    require_number("lr", lr)
    require(lr > 0, "lr", lr, "above 0")
    require_number("weight_decay", weight_decay)
    require_choice("optimizer.schedule", schedule, SCHEDULES)
    require_number("optimizer.label_smoothing", label_smoothing, most=1)
    rule = "0, since this task has no classes"
    is_valid = task.has_classes or not label_smoothing
    require(is_valid, "optimizer.label_smoothing", label_smoothing, rule)
