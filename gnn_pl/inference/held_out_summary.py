"""The summary of its data that a model keeps, for thresholds, intervals and explanations."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.errors import InputError
from gnn_pl.core.privacy import pooling_edges, rounded, rounded_down
from gnn_pl.core.serialization import from_stored, to_stored
from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.probabilities import ClassProbabilities, with_known_targets
from gnn_pl.core.tasks.scoring import systematic_sample
from gnn_pl.inference.drift import Distributions
from gnn_pl.inference.error_scale import ErrorBands, ErrorScale
from gnn_pl.inference.training_means import TrainingMeans

_PARTS = {"spread": ErrorScale, "typical": TrainingMeans, "distributions": Distributions}


@dataclass
class ProbabilityHistogram:
    """The counts of positive and negative rows by probability, from which a threshold is chosen.

    Args:
        edges: `(bins + 1,)`, ascending probabilities. Each is a possible threshold.
        members, others: `(bins,)`, the weight in each bin of the class's rows, and of the rest.
        rows: How many rows are of the class, and how many are not.
    """

    edges: np.ndarray
    members: np.ndarray
    others: np.ndarray
    rows: tuple[int, int]

    @classmethod
    def of(cls, target: ClassProbabilities, truth: np.ndarray, index: int, exact: bool) -> Self:
        """Count the rows by their probability of the class `index`. `truth` holds their classes.

        If `exact`, each distinct probability gets a bin. Otherwise a bin pools several rows, and
        sums of sample weights are rounded, so that no row can be identified.
        """
        p, is_member = target.p[:, index].astype(float), truth == index
        if exact:  # The edges lie halfway between rows, so that rounding cannot move one across.
            values = np.r_[0, np.unique(p), 1]
            edges = (values[1:] + values[:-1]) / 2
        else:
            edges = np.r_[pooling_edges(p), 1]
        bins = edges[1:-1].searchsorted(p, "right")
        weights = 1.0 if target.weights is None else target.weights / target.weights.mean()
        sums = [np.bincount(bins, weights * v, len(edges) - 1) for v in (is_member, ~is_member)]
        if target.weights is not None and not exact:
            sums = [rounded(v, v / 4) for v in sums]
        return cls(edges, sums[0], sums[1], (int(is_member.sum()), int((~is_member).sum())))

    def counts_above_edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the `(bins + 1,)` true and false positives, with each edge as the threshold."""
        hits, alarms = (np.r_[v[::-1].cumsum()[::-1], 0] for v in (self.members, self.others))
        return hits, alarms


class PredictedRows(NamedTuple):
    """Encoded rows, the network's outputs for them, their encoded targets, and any weights."""

    x: Tensor
    outputs: Tensor
    y: Tensor
    weights: np.ndarray | None = None


@dataclass
class HeldOutSummary:
    """A summary of the validation rows, which holds no row's inputs, outputs or target.

    Args:
        average: The mean of the encoded training rows, which is the baseline of explanations.
        counts: For each target, the `ProbabilityHistogram` of each class that can be positive.
        misses: For each target, the nonconformity scores, rounded up and sorted. For a number it is
            the absolute error over `spread`, and otherwise minus the true class's probability.
        spread: For numbers, predicts the size of a row's error.
        bands: For each numeric target with enough rows, its signed errors by prediction.
        possible: `(2, targets)`, the limits of an interval, in the targets' units.
        typical: Means over the training rows, which centre explanations and terms.
        distributions: The training inputs' distributions, against which drift is measured.
        positive: Of two classes, the index of the one that `monotone` refers to, if any.
        fills_only_empty_sets: Add the predicted class to a prediction set only if that is empty.
            Models of format 2 have this, so that their other sets stay as they were.
    """

    average: Tensor | None
    counts: list[dict[int, ProbabilityHistogram]] = field(default_factory=list)
    misses: list[np.ndarray] = field(default_factory=list)
    spread: ErrorScale | None = None
    bands: list[ErrorBands | None] = field(default_factory=list)
    possible: np.ndarray | None = None
    typical: TrainingMeans | None = None
    distributions: Distributions | None = None
    positive: int | None = None
    fills_only_empty_sets: bool = False

    @classmethod
    def of(cls, task: Task, train: PredictedRows, val: PredictedRows) -> "HeldOutSummary":
        """Summarise the rows. The error scale is fitted on `train`, so that `val` can test it."""
        average = None if train.x.is_sparse else rounded(train.x.float().mean(0).numpy(), 1 / 16)
        summary = cls(None if average is None else torch.from_numpy(average).float())
        pairs = with_known_targets(task.class_probabilities(val.outputs), val.y, val.weights)
        for target, truth in pairs:
            summary.counts.append(_histograms(target, truth, exact=False))
            misses = -rounded_down(target.p[np.arange(len(truth)), truth])
            summary.misses.append(_sorted(misses, target.weights))
        if not (task.has_classes or pairs) and task.activate(val.outputs).shape == val.y.shape:
            errors = [(part.y - task.activate(part.outputs)).numpy() for part in (train, val)]
            summary.spread = ErrorScale.fit(train.x, train.outputs, abs(errors[0]))
            relative = errors[1] / summary.spread(val.x, val.outputs)
            predictions = task.activate(val.outputs).numpy()
            for error, predicted in zip(relative.T, predictions.T, strict=True):
                summary.misses.append(_sorted(rounded(abs(error), error / 4, np.ceil), val.weights))
                summary.bands.append(ErrorBands.of(predicted, error, val.weights))
        return summary

    def describe(self) -> dict[str, Any]:
        """Convert to the plain values that a checkpoint holds."""
        counts = [{index: vars(h) for index, h in target.items()} for target in self.counts]
        parts = {name: getattr(self, name) and vars(getattr(self, name)) for name in _PARTS}
        bands = [each and vars(each) for each in self.bands]
        return dict(to_stored(vars(self) | parts | {"counts": counts, "bands": bands}))

    @classmethod
    def from_description(cls, stored: dict[str, Any], task: Task) -> "HeldOutSummary":
        """Restore what `describe` returned, or summarise the rows that format 2 stored instead."""
        stored = from_stored(stored)
        parts = {name: stored.get(name) and kind(**stored[name]) for name, kind in _PARTS.items()}
        if "counts" in stored:
            counts = [{k: ProbabilityHistogram(**c[k]) for k in c} for c in stored["counts"]]
            bands = [each and ErrorBands(**each) for each in stored.get("bands", ())]
            return cls(**stored | parts | {"counts": counts, "bands": bands})
        summary = cls(stored["average"], **parts, fills_only_empty_sets=True)
        targets = task.class_probabilities(stored["outputs"])
        for target, truth in with_known_targets(targets, stored["y"]):
            summary.counts.append(_histograms(target, truth, exact=True))
            summary.misses.append(np.sort(-target.p[np.arange(len(truth)), truth]))
        if stored["misses"] is not None:
            summary.misses = [_sorted(misses, None) for misses in stored["misses"].T]
        return summary


def _histograms(
    target: ClassProbabilities, truth: np.ndarray, exact: bool
) -> dict[int, ProbabilityHistogram]:
    classes = [1] if target.is_label else range(len(target.classes))
    return {index: ProbabilityHistogram.of(target, truth, index, exact) for index in classes}


def _sorted(misses: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Sort the values that are not NaN. With weights, resample them in proportion."""
    order = np.argsort(misses)[: np.count_nonzero(~np.isnan(misses))]
    if weights is not None and len(order):
        order = order[systematic_sample(weights[order], len(order))]
    return np.asarray(misses[order])


def require_held_out(held_out: HeldOutSummary | None, purpose: str) -> HeldOutSummary:
    """Return `held_out`, or raise an error that says that `purpose` needs it."""
    if held_out is None:
        raise InputError(
            f"{purpose} is set on validation rows, and this model has kept none: it is from "
            "release 0.1, an unfinished run, or a Trainer of your own. To add them without "
            "training again, remove its run's metrics.json and run gnn-train resume=RUN."
        )
    return held_out
