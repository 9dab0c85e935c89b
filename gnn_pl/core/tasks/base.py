"""The base class of tasks: a target's encoding, loss, scores and predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.errors import InputError, require
from gnn_pl.core.inputs import numbered
from gnn_pl.core.registry import Registry
from gnn_pl.core.tasks.losses import full_precision
from gnn_pl.core.tasks.probabilities import ClassProbabilities, calibration_error
from gnn_pl.core.tasks.ranking import Weights, means

TASKS: Registry["Task"] = Registry("task")


class TargetColumns(Protocol):
    """A table, as a task reads its targets from it."""

    def numbers(self, name: str) -> np.ndarray:
        """Return a column's `(rows,)` numbers, with NaN for a missing value."""

    def classes(self, name: str) -> tuple[str, ...]:
        """Return a column's distinct labels, in order."""

    def answers(self, name: str) -> tuple[str, str]:
        """Return a column's spellings of no and yes."""

    def places(self, name: str, labels: Sequence[str]) -> np.ndarray:
        """Return the index of each row's value in `labels`, or -1 where it is missing."""


@dataclass(frozen=True)
class Task:
    """What `y` holds, with its loss, its scores and its predictions.

    `Task(kind, ...)` gives the subclass of that kind. For a kind of your own, subclass `Task`, set
    `kind`, and write `target_loss`. Its targets are then numbers, scored by R².

    Args:
        kind: For `classes`, `y` is `(rows,)` of class numbers. For `labels` (0 or 1) and
            `regression` it is `(rows, targets)`, with NaN where a value is missing.
        outputs: The name of each of the network's outputs: a class, a label or a target.
        center, scale: For each target, if the network learns `(y - center) / scale`.
        weights: The loss weight of each class, or of each label's positive rows.
        columns: For a table, the target columns.
        answers: For a table's labels, how each spells no and yes.
        temperature, offsets: For each output, if `calibrated` has set them. Probabilities then come
            from `outputs / temperature + offsets`.

    Attributes:
        score_name: The main score, where higher is better. It can select the best epoch.
        has_classes: Whether `y` is `(rows,)` of class numbers.
        standardizes: Whether the loss sees targets of mean 0 and deviation 1. Set it for any loss
            that works in any units, or large targets will take very long to learn.

    >>> task, logits = Task("classes", ("no", "yes")), torch.tensor([[2.0, 0], [0, 1]])
    >>> task.predict(logits).tolist(), task.score(logits, torch.tensor([0, 0]))["accuracy"]
    (['no', 'yes'], 0.5)
    """

    score_name: ClassVar[str] = "r2"
    has_classes: ClassVar[bool] = False
    standardizes: ClassVar[bool] = False

    kind: str
    outputs: tuple[str, ...]
    center: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    weights: tuple[float, ...] = ()
    columns: tuple[str, ...] = ()
    answers: tuple[tuple[str, str], ...] = ()
    temperature: tuple[float, ...] = ()
    offsets: tuple[float, ...] = ()

    def __init_subclass__(cls) -> None:
        TASKS.add(cls)

    def __post_init__(self) -> None:
        object.__setattr__(self, "__class__", TASKS[self.kind])

    @classmethod
    def output_names(cls, targets: tuple[str, ...]) -> tuple[str, ...]:
        """Return the outputs' names. Override it to give each target several adjacent outputs.

        Args:
            targets: The targets' names.
        """
        return targets

    @classmethod
    def for_array(cls, y: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return a task with numbered outputs, and `y` in that task's shape and dtype.

        Args:
            y: `(rows,)` or `(rows, targets)` of numbers.
        """
        y = y.reshape(len(y), -1).astype(np.float64)
        if np.isinf(y).any():
            raise InputError(
                f"With task={TASKS.name_of(cls)}, y must be finite, or NaN where it is missing."
            )
        targets = numbered("", y.shape[1])
        outputs = cls.output_names(targets)
        return cls(TASKS.name_of(cls), outputs, columns=() if outputs == targets else targets), y

    @classmethod
    def for_table(cls, table: TargetColumns, names: tuple[str, ...]) -> Self:
        """Create the task of predicting the given columns of a table.

        Args:
            table: All rows, so that no class is overlooked. It has the methods listed for `read`.
            names: The target columns.
        """
        return cls(TASKS.name_of(cls), cls.output_names(names), columns=names)

    def read(self, table: TargetColumns) -> tuple[np.ndarray, np.ndarray]:
        """Read `y` from a table, with a `(rows,)` mask of the rows that have a target.

        Args:
            table: Rows with this task's target columns. `table.numbers(name)` gives `(rows,)` with
                NaN for missing values, `table.classes(name)` the distinct labels, and
                `table.places(name, labels)` each row's index in `labels`, or -1 where missing.
        """
        y = np.column_stack([table.numbers(name) for name in self.target_columns])
        return y, ~np.isnan(y).all(axis=1)

    @property
    def target_columns(self) -> tuple[str, ...]:
        """The columns that a table of labelled rows must have."""
        return self.columns or self.outputs

    def summary(self) -> str:
        """Describe the task in one sentence, for the log."""
        count = f", of which there are {len(self.outputs):,}" if self.has_classes else ""
        return f"The task is {self.kind}{count}."

    def fitted(self, y: np.ndarray, class_weights: bool) -> Self:
        """Return a copy fitted to the targets. A task is frozen, so use `dataclasses.replace`.

        Args:
            y: The training rows' targets.
            class_weights: Whether rare classes should count as much as common ones.
        """
        from sklearn.preprocessing import StandardScaler

        require(not class_weights, "class_weights", True, f"false for {self.kind}")
        if not (self.standardizes and self.outputs):
            return self
        scaler = StandardScaler().fit(y)
        center, scale = np.nan_to_num(scaler.mean_), np.nan_to_num(scaler.scale_, nan=1)
        return replace(self, center=tuple(center.tolist()), scale=tuple(scale.tolist()))

    def calibrated(self, outputs: Tensor, y: Tensor) -> Self:
        """Return a copy with calibrated probabilities. It predicts the same classes.

        Args:
            outputs, y: As for `score`, from the validation rows.
        """
        return self

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Convert targets to the scale on which the network learns them. The shape stays.

        Args:
            y: The targets in their original units.
        """
        return ((y - self.center) / self.scale).astype(np.float32) if self.scale else y

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Convert predictions back to the targets' original units.

        Args:
            outputs: `(rows, outputs)`, after `activate`.
        """
        if not self.scale:
            return outputs
        each = outputs.shape[-1] // len(self.scale)
        return outputs * np.repeat(self.scale, each) + np.repeat(self.center, each)

    def target_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Compute the `(rows, outputs)` loss of each output. `loss` masks missing targets.

        Args:
            outputs: `(rows, outputs)`, the network's raw outputs.
            y: `(rows, outputs)`, each output's encoded target, with 0 where it is missing.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a target_loss, or a loss.")

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Compute the `(rows,)` loss that training minimises. A missing target adds no loss.

        Args:
            outputs: `(rows, outputs)`, the network's raw outputs.
            y: The encoded targets.
        """
        y = _expand(outputs, y).to(full_precision(outputs))
        return (self.target_loss(outputs.to(y), y.nan_to_num()) * ~y.isnan()).mean(1)

    def activate(self, outputs: Tensor) -> Tensor:
        """Compute `(rows, outputs)` probabilities, or predictions of the encoded targets.

        Args:
            outputs: `(rows, outputs)`, the network's raw outputs.
        """
        return outputs

    def score(
        self, outputs: Tensor, y: Tensor, detailed: bool = True, weights: Weights = None
    ) -> dict[str, float]:
        """Compute the mean `loss` and the `scores`, or only a NaN loss if an output is not finite.

        Args:
            outputs: `(rows, outputs)`, the network's raw outputs.
            y: The encoded targets.
            detailed: Add the scores that take longer, such as those for unbalanced classes.
            weights: `(rows,)` sample weights. A task of your own need not accept them.
        """
        if not torch.isfinite(outputs).all():
            return {"loss": float("nan")}
        scores = self.scores(outputs, y, detailed, **_keyword(weights))
        if detailed and (targets := self.class_probabilities(outputs)):
            scores["calibration_error"] = calibration_error(targets, y, weights)
        main = {name: scores[name] for name in [self.score_name] if name in scores}
        losses = self.loss(outputs, y)
        loss = losses.mean() if weights is None else np.average(losses.double(), weights=weights)
        return {"loss": float(loss)} | main | scores

    def scores(
        self, outputs: Tensor, y: Tensor, detailed: bool, weights: Weights = None
    ) -> dict[str, float]:
        """Average `target_scores` over the outputs. Each of several also gets `<name>/<score>`.

        A target with fewer than two distinct values here has no score, and is left out.

        Args:
            outputs, y, detailed, weights: As for `score`.
        """
        name, each = self.score_name, {}
        known = dict(zip(self._names(outputs), ~_expand(outputs, y).isnan().numpy().T, strict=True))
        for key, pair in self.pairs(outputs, y).items():
            kept_weights = None if weights is None else weights[known[key]]
            each[key] = self.target_scores(*pair, **_keyword(kept_weights))
        scores = {k: v for k, v in means(list(each.values())).items() if detailed or k == name}
        by_output = {f"{key}/{name}": float(found[name]) for key, found in each.items()}
        return scores | (by_output if outputs.shape[1] > 1 else {})

    def target_scores(
        self, truth: np.ndarray, predicted: np.ndarray, weights: Weights = None
    ) -> dict[str, float]:
        """Compute one output's scores by name, with `score_name` among them.

        Args:
            truth, predicted: `(rows,)` each, from `pairs`.
            weights: As for `score`.
        """
        truth = truth.astype(float)
        error = np.average((truth - predicted) ** 2, weights=weights)
        spread = np.average((truth - np.average(truth, weights=weights)) ** 2, weights=weights)
        # Only weights of zero can leave no spread, since the targets of a pair always vary.
        return {"r2": float(1 - error / spread if spread else error == 0)}

    def pairs(self, outputs: Tensor, y: Tensor) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return the known encoded targets and the predictions of each output whose targets vary.

        Args:
            outputs, y: As for `score`.
        """
        pairs, values = {}, self._scored_values(outputs).numpy()
        for i, truth in enumerate(_expand(outputs, y).float().numpy().T):
            known = ~np.isnan(truth)
            if len(np.unique(truth[known])) > 1:
                pairs[self._names(outputs)[i]] = truth[known], values[known, i]
        return pairs

    def predict(self, outputs: Tensor) -> np.ndarray:
        """Return each row's class name, its labels as 0 or 1, or its numbers in original units.

        Args:
            outputs: `(rows, outputs)`, the network's raw outputs.
        """
        return self.decode(self.activate(outputs).numpy())

    def probabilities(self, outputs: Tensor) -> np.ndarray:
        """Return `(rows, outputs)` probabilities, or raise an `InputError` if the task has none.

        Args:
            outputs: `(rows, outputs)`, the network's raw outputs.
        """
        raise InputError(f"A {self.kind} model has no probabilities. Use predict.")

    def class_probabilities(self, outputs: Tensor) -> list[ClassProbabilities]:
        """Return the probabilities that thresholds apply to: one item, or one for each label.

        Args:
            outputs: `(rows, outputs)`, the network's raw outputs.
        """
        return []

    def prediction_columns(self, outputs: Tensor) -> dict[str, np.ndarray]:
        """Return the `(rows,)` columns that `gnn-predict` writes, by name.

        Args:
            outputs: `(rows, outputs)`, the network's raw outputs.
        """
        columns = zip(self._prefixes, self.predict(outputs).T, strict=True)
        return {f"{prefix}prediction": values for prefix, values in columns}

    def to_onnx(self, graph: Any, outputs: str) -> str | None:
        """Add `activate` and `decode` to an exported graph, and return the result's name.

        Override it along with `activate`, or the graph ends at the network's raw outputs.

        Args:
            graph: Its `add(operator, *inputs, name=...)` adds a node, and returns its name.
            outputs: The name of the network's raw outputs.
        """
        if type(self).activate is not Task.activate or self.has_classes:
            return None
        center, one = self.decode(np.outer([0, 1], np.ones(len(self.outputs) or 1)))
        scale = np.repeat(self.scale, len(one) // len(self.scale)) if self.scale else one
        # float32 has seven digits, and a target near 1e9 may vary in none of them.
        wide = (abs(center) > 100 * scale).any() or not 1e-30 < scale.min() <= scale.max() < 1e30
        dtype = np.float64 if wide else np.float32
        scaled = graph.add("Mul", graph.cast(outputs, dtype), scale.astype(dtype))
        return str(graph.add("Add", scaled, center.astype(dtype), name="predictions"))

    def _names(self, outputs: Tensor) -> tuple[str, ...]:
        return self.outputs or numbered("", outputs.shape[1])

    def _tempered(self, outputs: Tensor) -> Tensor:
        if not self.temperature:
            return outputs
        return outputs / outputs.new_tensor(self.temperature) + outputs.new_tensor(self.offsets)

    def _tempered_in_onnx(self, graph: Any, outputs: str) -> str:
        if not self.temperature:
            return outputs
        scaled = graph.add("Div", outputs, np.array(self.temperature, np.float32))
        return str(graph.add("Add", scaled, np.array(self.offsets, np.float32)))

    def _scored_values(self, outputs: Tensor) -> Tensor:
        return self.activate(outputs)

    @property
    def _prefixes(self) -> list[str]:
        return [f"{name}_" for name in self.outputs] if len(self.outputs) > 1 else [""]


def _keyword(weights: Weights) -> dict[str, np.ndarray]:
    """Pass `weights` only if there are any, since a user's own task need not accept them."""
    return {} if weights is None else {"weights": weights}


def _expand(outputs: Tensor, y: Tensor) -> Tensor:
    """Reshape `y` like `outputs`, repeating each target for each of its outputs."""
    y = y.reshape(len(outputs), -1)
    each = outputs.shape[-1] // y.shape[1]
    return y if each == 1 else y.repeat_interleave(each, dim=1)
