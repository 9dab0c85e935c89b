"""Each row belongs to one class."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from gnn_pl.core.errors import InputError
from gnn_pl.core.inputs import numbered
from gnn_pl.core.tasks.base import TASKS, TargetColumns, Task
from gnn_pl.core.tasks.losses import cross_entropy, on_device
from gnn_pl.core.tasks.probabilities import ClassProbabilities, fit_calibration
from gnn_pl.core.tasks.ranking import Weights, log_odds, mean_recall, means, ranking_scores

MOST_CLASSES = 1000


class Classes(Task):
    """Cross entropy on a softmax, scored by accuracy."""

    kind = "classes"
    score_name = "accuracy"
    has_classes = True

    @classmethod
    def for_array(cls, y: np.ndarray) -> tuple[Self, np.ndarray]:
        if y.ndim != 1 or not ((y >= 0) & (y < len(y)) & (y == np.floor(y))).all():
            raise InputError(
                'Classes are one column of numbers from 0. Renumber y, or set task="regression".'
            )
        require_few_classes(len(np.unique(y)))
        return cls(TASKS.name_of(cls), numbered("", int(y.max()) + 1)), y.astype(np.int64)

    @classmethod
    def for_table(cls, table: TargetColumns, names: tuple[str, ...]) -> Self:
        if len(names) > 1:
            raise InputError(
                f"data.task={TASKS.name_of(cls)} takes one target. Train a model for each."
            )
        return cls(TASKS.name_of(cls), table.classes(names[0]), columns=names)

    def read(self, table: TargetColumns) -> tuple[np.ndarray, np.ndarray]:
        y = table.places(self.target_columns[0], self.outputs)
        return y, y >= 0

    @property
    def target_columns(self) -> tuple[str, ...]:
        return self.columns or ("label",)

    def fitted(self, y: np.ndarray, class_weights: bool) -> Self:
        if not class_weights:
            return self
        counts = np.bincount(y, minlength=len(self.outputs))
        weights = len(y) / np.count_nonzero(counts) / counts.clip(min=1)
        return replace(self, weights=tuple(weights.tolist()))

    def calibrated(self, outputs: Tensor, y: Tensor) -> Self:
        count = outputs.shape[1]
        temperature, offsets = fit_calibration(outputs, y, np.array(self.weights or [1.0] * count))
        return replace(self, temperature=(temperature,) * count, offsets=tuple(offsets.tolist()))

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(outputs, y, on_device(self.weights, outputs))

    def activate(self, outputs: Tensor) -> Tensor:
        return self._tempered(outputs).softmax(1)

    def scores(
        self, outputs: Tensor, y: Tensor, detailed: bool, weights: Weights = None
    ) -> dict[str, float]:
        """Compute the accuracies, and one-vs-rest AUCs. Of two classes, the rarer is positive."""
        truth, predicted = y.long().numpy(), outputs.argmax(1).numpy()
        scores = {"accuracy": float(np.average(truth == predicted, weights=weights))}
        if not detailed:
            return scores
        classes, counts = np.unique(truth, return_counts=True)
        ranked = [] if len(classes) < 2 else classes.tolist()
        if outputs.shape[1] == len(classes) == 2:
            ranked = [int(counts[1] <= counts[0])]
        odds = log_odds(outputs)
        scores |= means([ranking_scores(truth == c, odds[:, c], weights) for c in ranked])
        return scores | {"balanced_accuracy": mean_recall(truth, predicted, weights)}

    def predict(self, outputs: Tensor) -> np.ndarray:
        return np.array(self.outputs or range(outputs.shape[1]))[outputs.argmax(1).numpy()]

    def probabilities(self, outputs: Tensor) -> np.ndarray:
        return self.activate(outputs).numpy()

    def class_probabilities(self, outputs: Tensor) -> list[ClassProbabilities]:
        p = self.probabilities(outputs.float())
        return [ClassProbabilities("", self._names(outputs), p, outputs.argmax(1).numpy())]

    def prediction_columns(self, outputs: Tensor) -> dict[str, np.ndarray]:
        columns = zip(self.outputs, self.probabilities(outputs).T, strict=True)
        return {"prediction": self.predict(outputs)} | {f"probability_{n}": p for n, p in columns}

    def to_onnx(self, graph: Any, outputs: str) -> str:
        logits = self._tempered_in_onnx(graph, outputs)
        return str(graph.add("Softmax", logits, name="probabilities"))


def require_few_classes(count: int) -> None:
    """Raise if a target has more classes than the limit."""
    if count > MOST_CLASSES:
        raise InputError(
            f"The target has {count:,} classes, and the limit is {MOST_CLASSES:,}. If it is a "
            "quantity, make the task regression."
        )
