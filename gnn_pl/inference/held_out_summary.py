"""What a model keeps of its data, to set thresholds and intervals and to give reasons."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.errors import InputError
from gnn_pl.core.privacy import rounded, rounded_down
from gnn_pl.core.serialization import from_stored, to_stored
from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.probabilities import ClassProbabilities, with_known_targets
from gnn_pl.core.tasks.scoring import systematic_sample
from gnn_pl.inference.drift import Distributions
from gnn_pl.inference.error_scale import ErrorBands, ErrorScale
from gnn_pl.inference.probability_histogram import ProbabilityHistogram
from gnn_pl.inference.typical import Typical

_PARTS: dict[str, Any] = {"spread": ErrorScale, "typical": Typical, "distributions": Distributions}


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
        average: The mean of the encoded training rows, from which reasons are measured.
        counts: For each target, the `ProbabilityHistogram` of each class that can be positive.
        misses: For each choice or numeric target, how far the rows were missed, rounded up and in
            ascending order. A number's miss is its absolute error over its spread, and a choice's
            is minus the probability of the true class.
        spread: For numbers, the likely size of a row's error.
        bands: For each numeric target with enough rows, its signed misses along the prediction.
        possible: `(2, targets)`, the ends that an interval may not pass, in the targets' units.
        typical: Means over the training rows, from which reasons and terms are measured.
        distributions: Of the training rows' inputs, against which drift is measured.
        positive: Of two classes, the place of the one that `monotone` speaks of, if any.
        fills_only_empty_sets: Add the predicted class only to a set of classes that would be empty.
            Models of format 2 have this, so that their other sets stay as they were.
    """

    average: Tensor | None
    counts: list[dict[int, ProbabilityHistogram]] = field(default_factory=list)
    misses: list[np.ndarray] = field(default_factory=list)
    spread: ErrorScale | None = None
    bands: list[ErrorBands | None] = field(default_factory=list)
    possible: np.ndarray | None = None
    typical: Typical | None = None
    distributions: Distributions | None = None
    positive: int | None = None
    fills_only_empty_sets: bool = False

    @classmethod
    def of(cls, task: Task, train: PredictedRows, val: PredictedRows) -> "HeldOutSummary":
        """The spread is fitted on training rows, or the validation rows could not test it."""
        average = None if train.x.is_sparse else rounded(train.x.float().mean(0).numpy(), 1 / 16)
        found = cls(None if average is None else torch.from_numpy(average).float())
        pairs = with_known_targets(task.class_probabilities(val.outputs), val.y, val.weights)
        for chances, truth in pairs:
            found.counts.append(_counts(chances, truth, ProbabilityHistogram.pooled))
            misses = -rounded_down(chances.p[np.arange(len(truth)), truth])
            found.misses.append(_in_order(misses, chances.weights))
        if not (task.has_classes or pairs) and task.activate(val.outputs).shape == val.y.shape:
            errors = [(part.y - task.activate(part.outputs)).numpy() for part in (train, val)]
            found.spread = ErrorScale.fit(train.x, train.outputs, abs(errors[0]))
            relative = errors[1] / found.spread(val.x, val.outputs)
            for own, predicted in zip(
                relative.T, task.activate(val.outputs).numpy().T, strict=True
            ):
                found.misses.append(_in_order(rounded(abs(own), own / 4, np.ceil), val.weights))
                found.bands.append(ErrorBands.of(predicted, own, val.weights))
        return found

    def describe(self) -> dict[str, Any]:
        """As a checkpoint holds it."""
        counts = [{place: vars(each) for place, each in own.items()} for own in self.counts]
        parts = {name: getattr(self, name) and vars(getattr(self, name)) for name in _PARTS}
        bands = [own and vars(own) for own in self.bands]
        return dict(to_stored(vars(self) | parts | {"counts": counts, "bands": bands}))

    @classmethod
    def described(cls, about: dict[str, Any], task: Task) -> "HeldOutSummary":
        """The opposite of `describe`, also for format 2, which stored the rows themselves."""
        about = from_stored(about)
        parts = {name: about.get(name) and kind(**about[name]) for name, kind in _PARTS.items()}
        if "counts" in about:
            counts = [
                {k: ProbabilityHistogram(**v) for k, v in own.items()} for own in about["counts"]
            ]
            bands = [own and ErrorBands(**own) for own in about.get("bands", ())]
            return cls(**about | parts | {"counts": counts, "bands": bands})
        found = cls(about["average"], **parts)
        found.fills_only_empty_sets = True
        for chances, truth in with_known_targets(
            task.class_probabilities(about["outputs"]), about["y"]
        ):
            found.counts.append(_counts(chances, truth, ProbabilityHistogram.exact))
            found.misses.append(np.sort(-chances.p[np.arange(len(truth)), truth]))
        if about["misses"] is not None:
            found.misses = [_in_order(misses, None) for misses in about["misses"].T]
        return found


def _counts(
    chances: ClassProbabilities, truth: np.ndarray, count: Callable[..., ProbabilityHistogram]
) -> dict[int, ProbabilityHistogram]:
    places = [1] if chances.is_label else range(len(chances.classes))
    return {place: count(chances.p[:, place], truth == place, chances.weights) for place in places}


def _in_order(misses: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Those that are known, ascending. With weights, each comes as often as its weight deserves."""
    order = np.argsort(misses)[: np.count_nonzero(~np.isnan(misses))]
    if weights is not None and len(order):
        order = order[systematic_sample(weights[order], len(order))]
    return np.asarray(misses[order])


def require_held_out(held_out: HeldOutSummary | None, purpose: str) -> HeldOutSummary:
    if held_out is None:
        raise InputError(
            f"{purpose} is set on validation rows, and this model has kept none: it is from "
            "release 0.1, an unfinished run, or a Trainer of your own. To add them without "
            "training again, remove its run's metrics.json and run gnn-train resume=RUN."
        )
    return held_out
