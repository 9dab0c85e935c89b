"""What is asked of a model beyond its predictions: a threshold, an interval, reasons."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.errors import InputError, require_count
from gnn_pl.core.sparse_batch import row_slices
from gnn_pl.core.tasks.chances import Chances, with_truths
from gnn_pl.core.tasks.ranking import Weights, mean_recall, means
from gnn_pl.core.tasks.scoring import weighted_scores
from gnn_pl.inference.explainer import Explainer
from gnn_pl.inference.intervals import Intervals
from gnn_pl.inference.model import TrainedModel
from gnn_pl.inference.reasons import strongest
from gnn_pl.inference.thresholds import Threshold, find_thresholds, threshold_scores
from gnn_pl.tables.cells import Cells

Labelled = tuple[Tensor, Tensor, Weights]  # A batch's encoded rows, encoded targets and weights.
_ROWS = 512
log = logging.getLogger(__name__)


@dataclass
class Decisions:
    """Whatever cannot be had is refused here, before any row is read."""

    model: TrainedModel
    threshold: float | str | None = None
    interval: float | None = None
    explain: int | None = None
    positive: str | None = None
    _thresholds: list[Threshold] = field(default_factory=list, init=False)
    _intervals: Intervals | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        model = self.model
        if self.threshold is not None:
            found = find_thresholds(model.task, model.held_out, self.threshold, self.positive)
            self._thresholds = list(found.values())
            for name, each in found.items():
                log.info('"%s" is predicted from a probability of %.4g.', name, each.value)
        elif self.positive is not None and not self.explain:
            raise InputError("positive names the class for threshold or explain. Give one of them.")
        if self.interval is not None:
            self._intervals = Intervals(model.task, model.held_out, self.interval)
        if self.explain is not None:
            require_count("explain", self.explain, least=0)

    def columns(self, given: Cells | np.ndarray, x: Tensor) -> dict[str, Any]:
        """What `gnn-predict` writes for these cells or stored values, which encode to `x`."""
        task, outputs = self.model.task, self.model.apply(x)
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
        for name in several if self.explain else ():
            reasons = self._reasons(given, x, name or self.positive)
            columns |= {_prefix(name) + key: values for key, values in reasons.items()}
        return columns

    def scores(self, batches: Iterable[Labelled]) -> dict[str, float]:
        """The model's scores, those of the threshold and the interval, and the number of `rows`."""
        outputs, truths, weighed, held = [], [], [], []
        for x, y, weights in batches:
            outputs.append(own := self.model.apply(x))
            truths.append(y)
            weighed += [] if weights is None else [weights]
            if self._intervals:
                held.append(self._intervals.held(x, own, self._chances(own), y, weights))
        whole, y = torch.cat(outputs), torch.cat(truths)
        weights = np.concatenate(weighed) if weighed else None
        scores = weighted_scores(self.model.task, whole, y, weights)
        if self._thresholds:
            scores |= self._threshold_scores(whole, y, weights)
        return scores | (self._intervals.scores(held) if self._intervals else {}) | {"rows": len(y)}

    def _chances(self, outputs: Tensor) -> list[Chances]:
        each = self.model.task.chances(outputs)
        return [t.applied(c) for t, c in zip(self._thresholds, each, strict=False)] or each

    def _threshold_scores(self, outputs: Tensor, y: Tensor, weights: Weights) -> dict[str, float]:
        pairs, each = with_truths(self._chances(outputs), y, weights), {}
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
        self, given: Cells | np.ndarray, x: Tensor, output: str | None
    ) -> dict[str, np.ndarray]:
        """A batch at a time, since a text has an effect for each word that the model knows."""
        assert self.explain
        parts, explainer = [], Explainer(**vars(self.model))
        for top, batch in zip(range(0, len(x), _ROWS), row_slices(x, _ROWS), strict=True):
            rows = slice(top, top + _ROWS)
            why = explainer(
                batch, given.take(rows) if isinstance(given, Cells) else given[rows], output
            )
            named = {"explained": why.explained} if self.model.task.has_classes else {}
            parts.append(strongest(why, self.explain, explainer.is_part) | named)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _prefix(name: str) -> str:
    return f"{name}_" if name else ""
