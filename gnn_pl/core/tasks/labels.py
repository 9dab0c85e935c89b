"""Each row has a yes or a no for each of several labels, or a missing value."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from gnn_pl.core.errors import InputError
from gnn_pl.core.tasks.base import TASKS, TargetColumns, Task
from gnn_pl.core.tasks.losses import on_device
from gnn_pl.core.tasks.probabilities import ClassProbabilities, fit_calibration
from gnn_pl.core.tasks.ranking import Weights, mean_recall, ranking_scores


class Labels(Task):
    """Binary cross entropy on a sigmoid, scored by the mean AUC."""

    kind = "labels"
    score_name = "auc"

    @classmethod
    def for_array(cls, y: np.ndarray) -> tuple[Self, np.ndarray]:
        if not is_binary(y):
            raise InputError(
                f"With task={TASKS.name_of(cls)}, y must be 0 or 1, or NaN where it is missing."
            )
        task, y = super().for_array(y)
        return task, y.astype(np.float32)

    @classmethod
    def for_table(cls, table: TargetColumns, names: tuple[str, ...]) -> Self:
        return replace(super().for_table(table, names), answers=tuple(map(table.answers, names)))

    def read(self, table: TargetColumns) -> tuple[np.ndarray, np.ndarray]:
        pairs = zip(self.target_columns, self._answers(len(self.outputs)), strict=True)
        y = np.column_stack([table.places(name, answers) for name, answers in pairs])
        return np.where(y < 0, np.nan, y).astype(np.float32), y.max(axis=1) >= 0

    def fitted(self, y: np.ndarray, class_weights: bool) -> Self:
        ratios = (y == 0).sum(0).clip(min=1) / (y == 1).sum(0).clip(min=1)
        return replace(self, weights=tuple(ratios.tolist())) if class_weights else self

    def calibrated(self, outputs: Tensor, y: Tensor) -> Self:
        fits = []
        for i, weight in enumerate(self.weights or [1.0] * outputs.shape[1]):
            known = ~y[:, i].isnan()
            no_and_yes = F.pad(outputs[known, i, None], (1, 0))
            fits.append(fit_calibration(no_and_yes, y[known, i], np.array([1, weight])))
        temperature, offsets = zip(*((t, float(both[1])) for t, both in fits), strict=True)
        return replace(self, temperature=temperature, offsets=offsets)

    def target_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        weights = on_device(self.weights, outputs)
        return F.binary_cross_entropy_with_logits(outputs, y, pos_weight=weights, reduction="none")

    def activate(self, outputs: Tensor) -> Tensor:
        return self._tempered(outputs).sigmoid()

    def target_scores(
        self, truth: np.ndarray, predicted: np.ndarray, weights: Weights = None
    ) -> dict[str, float]:
        recall = mean_recall(truth.astype(int), predicted > 0, weights)
        return ranking_scores(truth, predicted, weights) | {"balanced_accuracy": recall}

    def predict(self, outputs: Tensor) -> np.ndarray:
        return (outputs > 0).numpy().astype(int)

    def probabilities(self, outputs: Tensor) -> np.ndarray:
        return self.activate(outputs).numpy()

    def class_probabilities(self, outputs: Tensor) -> list[ClassProbabilities]:
        count = outputs.shape[1]
        names = [""] if count == 1 else self._names(outputs)
        answers = self._answers(count)
        yes, chosen = self.probabilities(outputs.float()).T, self.predict(outputs).T
        return [
            ClassProbabilities(name, tuple(words), np.c_[1 - p, p], predicted, is_label=True)
            for name, words, p, predicted in zip(names, answers, yes, chosen, strict=True)
        ]

    def prediction_columns(self, outputs: Tensor) -> dict[str, np.ndarray]:
        columns = {}
        for prefix, label in zip(self._prefixes, self.class_probabilities(outputs), strict=True):
            columns[f"{prefix}prediction"] = label.chosen_names()
            columns[f"{prefix}probability"] = label.p[:, 1]
        return columns

    def to_onnx(self, graph: Any, outputs: str) -> str:
        logits = self._tempered_in_onnx(graph, outputs)
        return str(graph.add("Sigmoid", logits, name="probabilities"))

    def _scored_values(self, outputs: Tensor) -> Tensor:
        return outputs  # Logits keep their order where probabilities would round to 1.

    def _answers(self, count: int) -> tuple[tuple[str, str], ...]:
        return self.answers or (("0", "1"),) * count


def is_binary(y: np.ndarray) -> bool:
    """Return whether every value is 0, 1 or NaN."""
    return bool(np.isin(y[~np.isnan(y)], (0, 1)).all())
