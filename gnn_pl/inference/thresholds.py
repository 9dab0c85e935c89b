"""Deciding for a class once its probability is high enough, and finding how high that is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np
import torch

from gnn_pl.core.errors import InputError, require, short_list, suggestion
from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.probabilities import ClassProbabilities, with_known_targets
from gnn_pl.core.tasks.ranking import Weights
from gnn_pl.data.io.options import FLAGS, are_flags, normalize_label
from gnn_pl.inference.held_out_summary import HeldOutSummary, PredictedRows, require_held_out
from gnn_pl.inference.probability_histogram import ProbabilityHistogram

_NUMBER = r"\s*(\d+\.?\d*|\.\d+)\s*"
_GOAL = re.compile(rf"f1|(?:recall|precision)[:=]{_NUMBER}|costs[:=]{_NUMBER}:{_NUMBER}")
_FEWEST = 3  # Validation rows of the class, for a goal.


@dataclass(frozen=True)
class Threshold:
    """The class at `place` is chosen if its probability is at least `value`."""

    place: int
    value: float

    def applied(self, chances: ClassProbabilities) -> ClassProbabilities:
        """Where it falls short, the likeliest of the others is chosen."""
        others = np.where(np.arange(len(chances.classes)) == self.place, -1, chances.p).argmax(1)
        reached = chances.p[:, self.place].astype(float) >= self.value
        return replace(chances, chosen=np.where(reached, self.place, others))


def find_thresholds(
    task: Task, held_out: HeldOutSummary | None, goal: object, positive: str | None, width: int = 0
) -> dict[str, Threshold]:
    """One for each of the task's choices, under the name of the class or the label that it is for.

    Args:
        width: The number of outputs, in case the task does not name them.
    """
    each = task.class_probabilities(torch.zeros(0, len(task.outputs) or width or 2))
    if not each:
        raise InputError(f"A {task.kind} model takes no threshold. Try interval=0.9.")
    places = [positive_index(chances, held_out, positive) for chances in each]
    if (place := places[0]) is None:
        classes = short_list(each[0].classes)
        raise InputError(f"A threshold is for one class. Name it with positive=, from: {classes}.")
    names = [chances.name or chances.classes[place] for chances in each]
    text = str(goal).lower().strip()
    if isinstance(goal, Real) or re.fullmatch(_NUMBER, text):
        is_share = not isinstance(goal, bool) and 0 <= float(text) <= 1
        require(is_share, "threshold", goal, "from 0 to 1")
        return dict.fromkeys(names, Threshold(place, float(text)))
    rule = "a number, f1, recall:0.8, precision:0.9, or costs:5:1 for a miss and a false alarm"
    require(bool(_GOAL.fullmatch(text)), "threshold", goal, rule)
    seen = require_held_out(held_out, f"threshold={goal}")
    pairs = zip(names, seen.counts, strict=True)
    return {name: Threshold(place, _meeting(text, own[place], name)) for name, own in pairs}


def positive_index(
    chances: ClassProbabilities, held_out: HeldOutSummary | None, asked: str | None
) -> int | None:
    """The class that is sought: the one asked for, or a yes, or the rarer of two."""
    if chances.is_label:
        require(asked is None, "positive", asked, "left out for labels, where it is each one's yes")
        return 1
    names = list(chances.classes)
    if asked is not None:
        return class_index(names, asked)
    if held_out and held_out.positive is not None:
        return held_out.positive
    if len(names) == 2 and are_flags(names):
        return int(FLAGS[normalize_label(names[1])])
    if len(names) == 2 and held_out:
        members, others = held_out.counts[0][1].rows
        return int(members <= others)
    return None


def class_index(classes: Sequence[str], asked: object) -> int:
    """Find the place of the class that `positive` names, whatever its letter case."""
    names, name = list(classes), str(asked)
    if name not in names:
        names, name = list(map(normalize_label, names)), normalize_label(name)
    if name not in names:
        hint = suggestion(str(asked), classes)
        raise InputError(f'positive="{asked}" is not one of the classes. {hint}')
    return names.index(name)


def _meeting(goal: str, counts: ProbabilityHistogram, called: str) -> float:
    if min(counts.rows) < _FEWEST:
        raise InputError(
            f'{counts.rows[0]} of the {sum(counts.rows)} validation rows are "{called}", too few '
            "to meet a goal. Give the threshold as a number, or train with a larger "
            "data.val_fraction."
        )
    hits, alarms = counts.from_each_edge()
    precision, recall = hits[:-1] / (hits + alarms)[:-1], hits[:-1] / hits[0]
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
                f'No threshold gives "{called}" a precision of {numbers[0]:g} on validation rows. '
                f"The most is {precision.max():.2f}."
            )
        best = np.flatnonzero(enough & (recall == recall[enough].max()))[-1]
    else:  # The last edge is never to choose it.
        best = (numbers[0] * (hits[0] - hits) + numbers[1] * alarms).argmin()
    return float(counts.edges[best])


def threshold_scores(
    chosen: np.ndarray, truth: np.ndarray, place: int, weights: Weights = None
) -> dict[str, float]:
    """
    >>> threshold_scores(np.array([1, 1, 0, 0]), np.array([1, 0, 0, 0]), 1)["precision"]
    0.5
    """
    said, sought = chosen == place, truth == place
    counts = np.ones(len(truth)) if weights is None else weights
    hits, claims, cases = (float(counts[rows].sum()) for rows in (said & sought, said, sought))
    return {
        "recall": hits / (cases or 1),
        "precision": hits / (claims or 1),
        "f1": 2 * hits / (claims + cases or 1),
    }


def rare_class_advice(task: Task, held_out: HeldOutSummary, val: PredictedRows) -> list[str]:
    """A sentence for each rare class that is mostly missed, and that a threshold would find."""
    found = []
    for chances, truth in with_known_targets(
        task.class_probabilities(val.outputs), val.y, val.weights
    ):
        scores = partial(threshold_scores, truth=truth, weights=chances.weights)
        counts = np.bincount(truth, minlength=len(chances.classes))
        rare = (counts >= 5) & (counts < 0.7 * len(truth) / len(counts))
        for place in np.flatnonzero(rare)[int(chances.is_label and rare[0]) :]:
            if (now := scores(chances.chosen, place=place))["recall"] >= 0.5:
                continue
            exact = ProbabilityHistogram.exact(chances.p[:, place], truth == place, chances.weights)
            better = Threshold(place, float(f"{_meeting('f1', exact, ''):.2g}"))
            then = scores(better.applied(chances).chosen, place=place)
            if then["recall"] > now["recall"]:
                name = chances.classes[place]
                usual = positive_index(chances, held_out, None) == place
                found.append(
                    f'"{chances.name or name}" is rare, and the model finds {now["recall"]:.0%} of '
                    f"it on validation rows. With threshold={better.value:g}"
                    f"{'' if usual else f' positive={name}'} it finds {then['recall']:.0%}, at a "
                    f"precision of {then['precision']:.0%}."
                )
    return found
