"""The one loop that runs a model on batches, and applies its thresholds and intervals."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from torch import Tensor

from gnn_pl.core.errors import InputError
from gnn_pl.core.tasks.bootstrap import Scores
from gnn_pl.core.tasks.probabilities import ClassProbabilities, with_known_targets
from gnn_pl.core.tasks.ranking import mean_recall, means
from gnn_pl.core.tasks.scoring import weighted_scores
from gnn_pl.inference.batches import Batch
from gnn_pl.inference.drift import Drift
from gnn_pl.inference.intervals import Intervals
from gnn_pl.inference.labelled_predictions import LabelledPredictions
from gnn_pl.inference.thresholds import Threshold, find_thresholds, threshold_scores

if TYPE_CHECKING:
    from gnn_pl.inference.model import TrainedModel

log = logging.getLogger(__name__)


class Predictions(NamedTuple):
    """A batch with the network's outputs, and with its decisions and intervals if requested.

    Attributes:
        decisions: With a threshold or an interval, the result of `Predictor.decide`.
        intervals: With an interval, the result of `Intervals.compute`.
    """

    batch: Batch
    outputs: Tensor
    decisions: list[ClassProbabilities]
    intervals: np.ndarray | None


@dataclass
class Predictor:
    """A model with the `threshold`, `positive` and `interval` settings of `predict_file`."""

    model: "TrainedModel"
    threshold: float | str | None = None
    positive: str | None = None
    interval: float | None = None

    def __post_init__(self) -> None:
        task, held_out, level = self.model.task, self.model.held_out, self.interval
        self.intervals = None if level is None else Intervals(task, held_out, level)
        self.drift = Drift(None, None)
        self._thresholds: dict[str, Threshold] = {}

    def thresholds(self, width: int = 0) -> dict[str, Threshold]:
        """Return the result of `find_thresholds`, which is empty without a `threshold`."""
        if self.threshold is not None and not self._thresholds:
            task, held_out = self.model.task, self.model.held_out
            self._thresholds = find_thresholds(task, held_out, self.threshold, self.positive, width)
        return self._thresholds

    def start(self, uses_positive: bool) -> None:
        """Before a whole data set is read, check and log the thresholds and start tracking drift.

        `uses_positive` says whether the caller needs `positive` even without a threshold.
        """
        if self.threshold is None and self.positive is not None and not uses_positive:
            raise InputError("positive names the class for threshold or explain. Give one of them.")
        for name, threshold in self.thresholds().items():
            log.info('"%s" is predicted from a probability of %.4g.', name, threshold.value)
        if self.model.held_out:
            self.drift = Drift(self.model.held_out.distributions, self.model.preprocessor.inputs)

    def predict(self, batches: Iterable[Batch]) -> Iterator[Predictions]:
        """Yield the predictions for each batch."""
        for batch in batches:
            outputs = self.model.apply(batch.x)
            self.drift.add(batch.x)
            decisions = self.decide(outputs) if self.intervals or self.threshold is not None else []
            ranges = self.intervals.compute(batch.x, outputs, decisions) if self.intervals else None
            yield Predictions(batch, outputs, decisions, ranges)

    def decide(self, outputs: Tensor) -> list[ClassProbabilities]:
        """Return each target's class probabilities, with its class chosen by any threshold."""
        targets = self.model.task.class_probabilities(outputs)
        if not (thresholds := self.thresholds(outputs.shape[1]).values()):
            return targets
        return [t.apply(target) for t, target in zip(thresholds, targets, strict=True)]

    def predict_labelled(self, batches: Iterable[Batch]) -> LabelledPredictions:
        """Predict for labelled batches, and keep what is needed to score any subset of the rows."""
        parts = []
        for batch, outputs, _, intervals in self.predict(batches):
            assert batch.y is not None
            coverage = self.intervals.coverage(intervals, batch.y) if self.intervals else None
            columns = batch.weights, coverage, batch.segments, batch.groups
            parts.append(LabelledPredictions(outputs, batch.y, *columns))
        return LabelledPredictions.concatenate(parts)

    def scores(self, rows: LabelledPredictions) -> Scores:
        """Compute the task's scores, those of any threshold and interval, and the row count."""
        scores = weighted_scores(self.model.task, rows.outputs, rows.y, rows.weights)
        if self.threshold is not None:
            scores |= self._threshold_scores(rows)
        if self.intervals and rows.coverage is not None:
            scores |= self.intervals.scores(rows.coverage, rows.weights)
        return scores | {"rows": len(rows.y)}

    def _threshold_scores(self, rows: LabelledPredictions) -> Scores:
        pairs, scores = with_known_targets(self.decide(rows.outputs), rows.y, rows.weights), {}
        for (target, truth), threshold in zip(pairs, self.thresholds().values(), strict=True):
            if len(truth):
                chosen, weights = target.chosen, target.weights
                scores[target.name] = threshold_scores(chosen, truth, threshold.index, weights) | {
                    "accuracy": float(np.average(chosen == truth, weights=weights)),
                    "balanced_accuracy": mean_recall(truth, chosen, weights),
                    "threshold": threshold.value,
                }
        by_label = {f"{name}/{k}": v for name in scores if name for k, v in scores[name].items()}
        averages = means(list(scores.values()))
        return {k: v for k, v in averages.items() if k != "threshold" or not by_label} | by_label
