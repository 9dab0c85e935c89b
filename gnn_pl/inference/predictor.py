"""What is asked of a model beyond its predictions: a threshold, an interval, reasons."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from gnn_pl.core.errors import InputError, require_count, require_flag
from gnn_pl.core.sparse_batch import row_slices
from gnn_pl.core.tasks.bootstrap import Scores, bootstrap
from gnn_pl.core.tasks.probabilities import ClassProbabilities, with_known_targets
from gnn_pl.core.tasks.ranking import Weights, mean_recall, means
from gnn_pl.core.tasks.scoring import weighted_scores
from gnn_pl.data.io.cells import Cells
from gnn_pl.inference.drift import Drift
from gnn_pl.inference.explainer import Explainer
from gnn_pl.inference.intervals import Intervals
from gnn_pl.inference.labelled_predictions import Batch, LabelledPredictions, rows_by_label
from gnn_pl.inference.model import TrainedModel
from gnn_pl.inference.reasons import strongest
from gnn_pl.inference.thresholds import Threshold, find_thresholds, positive_index, threshold_scores
from gnn_pl.methods.additive.terms import additive_parts

_ROWS = 512
log = logging.getLogger(__name__)


@dataclass
class Predictor:
    """Whatever cannot be had is refused here, before any row is read.

    Attributes:
        drift: It has counted all rows that were predicted for.
    """

    model: TrainedModel
    threshold: float | str | None = None
    interval: float | None = None
    explain: int | None = None
    positive: str | None = None
    terms: bool = False
    by: str | None = None
    _thresholds: list[Threshold] = field(default_factory=list, init=False)
    _intervals: Intervals | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        model, held_out = self.model, self.model.held_out
        self.drift = Drift(held_out.distributions if held_out else None, model.preprocessor.inputs)
        require_flag("terms", self.terms)
        if self.terms and not additive_parts(model.network):
            raise InputError("terms=true needs an additive network. For others, give explain=3.")
        if self.threshold is not None:
            found = find_thresholds(model.task, model.held_out, self.threshold, self.positive)
            self._thresholds = list(found.values())
            for name, each in found.items():
                log.info('"%s" is predicted from a probability of %.4g.', name, each.value)
        elif self.positive is not None and not (self.explain or self.terms or self.by):
            raise InputError("positive names the class for threshold or explain. Give one of them.")
        if self.interval is not None:
            self._intervals = Intervals(model.task, model.held_out, self.interval)
        if self.explain is not None:
            require_count("explain", self.explain, least=0)

    def columns(self, given: Cells | np.ndarray, x: Tensor) -> dict[str, Any]:
        """What `gnn-predict` writes for these cells or stored values, which encode to `x`."""
        task, outputs = self.model.task, self.model.apply(x)
        self.drift.add(x)
        columns, each = task.prediction_columns(outputs), self._chances(outputs)
        for chances in each if self._thresholds else ():
            columns[_prefix(chances.name) + "prediction"] = np.array(chances.classes)[
                chances.chosen
            ]
        several = task.outputs if len(task.outputs) > 1 and not task.has_classes else ("",)
        if self._intervals and each:
            for chances, held in zip(each, self._intervals.sets(each), strict=True):
                names = np.array(chances.classes, object)
                sets = [" | ".join(names[row]) for row in held]
                columns[_prefix(chances.name) + "classes"] = np.array(sets, str)
        elif self._intervals:
            bounds = (side.T for side in self._intervals.bounds(x, outputs))
            for name, lower, upper in zip(several, *bounds, strict=True):
                columns |= {_prefix(name) + "lower": lower, _prefix(name) + "upper": upper}
        for place, name in enumerate(several if self.explain or self.terms else ()):
            decided = each[place] if self._thresholds else None
            reasons = self._reasons(given, x, name or self.positive, decided)
            columns |= {_prefix(name) + key: values for key, values in reasons.items()}
        return columns

    def predict_labelled(self, batches: Iterable[Batch]) -> LabelledPredictions:
        """Predict for labelled rows."""
        parts = []
        for x, y, weights, labels, groups in batches:
            outputs = self.model.apply(x)
            intervals, each = self._intervals, self._chances(outputs)
            held = intervals.held(x, outputs, each, y) if intervals else None
            parts.append(LabelledPredictions(outputs, y, weights, held, labels, groups))
            self.drift.add(x)
        return LabelledPredictions.joined(parts)

    def evaluation(self, batches: Iterable[Batch]) -> Scores:
        """Give `scores`, their intervals, the drift, and the scores of each label's rows."""
        found = self.predict_labelled(batches)
        scores = self.scores(found)
        bars = bootstrap(
            lambda rows: self.scores(found.take(rows)),
            len(found.y),
            found.outputs.shape[1],
            found.groups,
        )
        scores |= {k: v for k, v in bars.items() if k.split("/")[-2] not in ("rows", "threshold")}
        scores |= {f"drift/{name}": shift for name, shift in self.drift.shifts().items()}
        for label, rows in rows_by_label(found.labels).items() if found.labels is not None else ():
            own = self.scores(part := found.take(rows)) | self._rates(part)
            scores |= {f"by/{label}/{name}": v for name, v in own.items() if "/" not in name}
        return scores

    def scores(self, found: LabelledPredictions) -> Scores:
        """Give the model's scores, those of the threshold and the interval, and `rows`."""
        scores = weighted_scores(self.model.task, found.outputs, found.y, found.weights)
        if self._thresholds:
            scores |= self._threshold_scores(found.outputs, found.y, found.weights)
        if self._intervals and found.held is not None:
            scores |= self._intervals.scores(found.held, found.weights)
        return scores | {"rows": len(found.y)}

    def _rates(self, found: LabelledPredictions) -> Scores:
        """For one target: its mean, the mean prediction, and how often its class is decided for."""
        task, mean = self.model.task, partial(np.average, weights=found.weights)
        if found.y.numel() > len(found.y):
            return {}
        if not (each := self._chances(found.outputs)):
            true, predicted = task.decode(found.y.numpy()), task.predict(found.outputs)
            return {
                "true_mean": float(mean(true[:, 0])),
                "predicted_mean": float(mean(predicted[:, 0])),
            }
        if (place := positive_index(each[0], self.model.held_out, self.positive)) is None:
            return {}
        return {
            "true_rate": float(mean(found.y.numpy().ravel() == place)),
            "predicted_rate": float(mean(each[0].p[:, place])),
            "decision_rate": float(mean(each[0].chosen == place)),
        }

    def _chances(self, outputs: Tensor) -> list[ClassProbabilities]:
        each = self.model.task.class_probabilities(outputs)
        return [t.applied(c) for t, c in zip(self._thresholds, each, strict=False)] or each

    def _threshold_scores(self, outputs: Tensor, y: Tensor, weights: Weights) -> dict[str, float]:
        pairs, each = with_known_targets(self._chances(outputs), y, weights), {}
        for (chances, truth), threshold in zip(pairs, self._thresholds, strict=True):
            if len(truth):
                chosen, counts = chances.chosen, chances.weights
                each[chances.name] = threshold_scores(chosen, truth, threshold.place, counts) | {
                    "accuracy": float(np.average(chosen == truth, weights=counts)),
                    "balanced_accuracy": mean_recall(truth, chosen, counts),
                    "threshold": threshold.value,
                }
        own = {f"{name}/{k}": v for name, found in each.items() if name for k, v in found.items()}
        return {
            k: v for k, v in means(list(each.values())).items() if k != "threshold" or not own
        } | own

    def _reasons(
        self,
        given: Cells | np.ndarray,
        x: Tensor,
        output: str | None,
        decided: ClassProbabilities | None,
    ) -> dict[str, np.ndarray]:
        """A batch at a time, since a text has an effect for each word that the model knows."""
        parts, explainer = [], Explainer(**vars(self.model))
        for top, batch in zip(range(0, len(x), _ROWS), row_slices(x, _ROWS), strict=True):
            rows, own = slice(top, top + _ROWS), dict[str, np.ndarray]()
            if self.explain:
                why = explainer(
                    batch, given.take(rows) if isinstance(given, Cells) else given[rows], output
                )
                towards = None
                if decided:  # Only what pushed toward the decision is a reason for it.
                    towards = np.where(decided.chosen[rows] == self._thresholds[0].place, 1, -1)
                own |= strongest(why, self.explain, explainer.is_part, towards)
            if self.terms:
                why = explainer.terms(batch, output)
                own |= {
                    f"term: {name}": v
                    for name, v in zip(why.feature_names, why.values.T, strict=True)
                }
                own["terms_baseline"] = why.base_values
            parts.append(
                own | ({"explained": why.explained} if self.model.task.has_classes else {})
            )
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _prefix(name: str) -> str:
    return f"{name}_" if name else ""
