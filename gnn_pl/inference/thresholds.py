"""Decision thresholds: finding one that meets a goal on validation rows, and applying it."""

import re
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np
import torch

from gnn_pl.core.errors import InputError, require, short_list
from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.probabilities import ClassProbabilities, with_known_targets
from gnn_pl.core.tasks.ranking import Weights
from gnn_pl.data.io.options import FLAGS, are_flags, class_index, normalize_label
from gnn_pl.inference.held_out_summary import (
    HeldOutSummary,
    PredictedRows,
    ProbabilityHistogram,
    require_held_out,
)

_NUMBER = r"\s*(\d+\.?\d*|\.\d+)\s*"
_GOAL = re.compile(rf"f1|(?:recall|precision)[:=]{_NUMBER}|costs[:=]{_NUMBER}:{_NUMBER}")
_MIN_ROWS = 3  # A goal needs this many positive, and negative, validation rows.


@dataclass(frozen=True)
class Threshold:
    """The class at `index` is chosen if its probability is at least `value`."""

    index: int
    value: float

    def apply(self, target: ClassProbabilities) -> ClassProbabilities:
        """Choose the class where it reaches the threshold, and elsewhere the likeliest other."""
        others = np.where(np.arange(len(target.classes)) == self.index, -1, target.p).argmax(1)
        reached = target.p[:, self.index].astype(float) >= self.value
        return replace(target, chosen=np.where(reached, self.index, others))


def find_thresholds(
    task: Task, held_out: HeldOutSummary | None, goal: object, positive: str | None, width: int = 0
) -> dict[str, Threshold]:
    """Return the threshold of the positive class, or of each label, under its name.

    `width` is the number of outputs, in case the task does not name them.
    """
    targets = task.class_probabilities(torch.zeros(0, len(task.outputs) or width or 2))
    if not targets:
        raise InputError(f"A {task.kind} model takes no threshold. Try interval=0.9.")
    if (index := positive_index(targets[0], held_out, positive)) is None:
        classes = short_list(targets[0].classes)
        raise InputError(f"A threshold is for one class. Name it with positive=, from: {classes}.")
    names = [target.name or target.classes[index] for target in targets]
    text = str(goal).lower().strip()
    if isinstance(goal, Real) or re.fullmatch(_NUMBER, text):
        is_share = not isinstance(goal, bool) and 0 <= float(text) <= 1
        require(is_share, "threshold", goal, "from 0 to 1")
        return dict.fromkeys(names, Threshold(index, float(text)))
    rule = "a number, f1, recall:0.8, precision:0.9, or costs:5:1 for a miss and a false alarm"
    require(bool(_GOAL.fullmatch(text)), "threshold", goal, rule)
    pairs = zip(names, require_held_out(held_out, f"threshold={goal}").counts, strict=True)
    return {name: Threshold(index, _meet_goal(text, counts[index], name)) for name, counts in pairs}


def positive_index(
    target: ClassProbabilities, held_out: HeldOutSummary | None, requested: str | None
) -> int | None:
    """Find the positive class: the one requested, one that means yes, or the rarer of two."""
    if target.is_label:
        rule = "left out for labels, where it is each one's yes"
        require(requested is None, "positive", requested, rule)
        return 1
    names = list(target.classes)
    if requested is not None:
        return class_index(names, requested)
    if held_out and held_out.positive is not None:
        return held_out.positive
    if len(names) == 2 and are_flags(names):
        return int(FLAGS[normalize_label(names[1])])
    if len(names) == 2 and held_out:
        members, others = held_out.counts[0][1].rows
        return int(members <= others)
    return None


def _meet_goal(goal: str, counts: ProbabilityHistogram, name: str) -> float:
    """Return the bin edge that best meets a goal. `name` is the positive class, for messages."""
    if min(counts.rows) < _MIN_ROWS:
        raise InputError(
            f'{counts.rows[0]} of the {sum(counts.rows)} validation rows are "{name}", too few '
            "to meet a goal. Give the threshold as a number, or train with a larger "
            "data.val_fraction."
        )
    hits, false_alarms = counts.counts_above_edges()
    precision, recall = hits[:-1] / (hits + false_alarms)[:-1], hits[:-1] / hits[0]
    kind, *texts = re.split("[:=]", goal)
    numbers = [float(text) for text in texts]
    if kind in ("recall", "precision"):
        require(0 < numbers[0] <= 1, f"The {kind}", numbers[0], "above 0 and at most 1")
    if kind == "f1":
        best = (precision * recall / (precision + recall).clip(min=1e-12)).argmax()
    elif kind == "recall":
        best = np.flatnonzero(recall >= numbers[0])[-1]
    elif kind == "precision":
        if not (enough := precision >= numbers[0]).any():
            raise InputError(
                f'No threshold gives "{name}" a precision of {numbers[0]:g} on validation rows. '
                f"The most is {precision.max():.2f}."
            )
        best = np.flatnonzero(enough & (recall == recall[enough].max()))[-1]
    else:  # Only costs can favour the last edge, at which no row is positive.
        best = (numbers[0] * (hits[0] - hits) + numbers[1] * false_alarms).argmin()
    return float(counts.edges[best])


def threshold_scores(
    chosen: np.ndarray, truth: np.ndarray, index: int, weights: Weights = None
) -> dict[str, float]:
    """Compute the recall, precision and F1 of the class at `index`.

    >>> threshold_scores(np.array([1, 1, 0, 0]), np.array([1, 0, 0, 0]), 1)["precision"]
    0.5
    """
    predicted, actual = chosen == index, truth == index
    counts = np.ones(len(truth)) if weights is None else weights
    hits = float(counts[predicted & actual].sum())
    flagged, positives = float(counts[predicted].sum()), float(counts[actual].sum())
    return {
        "recall": hits / (positives or 1),
        "precision": hits / (flagged or 1),
        "f1": 2 * hits / (flagged + positives or 1),
    }


def rare_class_advice(task: Task, held_out: HeldOutSummary, val: PredictedRows) -> list[str]:
    """Suggest a threshold for each rare class whose recall is below 50% and could be higher."""
    found, targets = [], task.class_probabilities(val.outputs)
    for target, truth in with_known_targets(targets, val.y, val.weights):
        scores = partial(threshold_scores, truth=truth, weights=target.weights)
        counts = np.bincount(truth, minlength=len(target.classes))
        rare = (counts >= 5) & (counts < 0.7 * len(truth) / len(counts))
        for index in np.flatnonzero(rare)[int(target.is_label and rare[0]) :]:
            if (before := scores(target.chosen, index=index))["recall"] >= 0.5:
                continue
            exact = ProbabilityHistogram.of(target, truth, index, exact=True)
            better = Threshold(index, float(f"{_meet_goal('f1', exact, ''):.2g}"))
            after = scores(better.apply(target).chosen, index=index)
            if after["recall"] > before["recall"]:
                name = target.classes[index]
                is_default = positive_index(target, held_out, None) == index
                option = "" if is_default else f" positive={name}"
                found.append(
                    f'"{target.name or name}" is rare, and the model finds {before["recall"]:.0%} '
                    f"of it on validation rows. With threshold={better.value:g}{option} it finds "
                    f"{after['recall']:.0%}, at a precision of {after['precision']:.0%}."
                )
    return found
