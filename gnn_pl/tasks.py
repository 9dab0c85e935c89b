"""Each kind of task's loss and scores."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import average_precision_score, r2_score, roc_auc_score
from torch import Tensor

from gnn_pl.schema import Task, TaskKind

Energy = Callable[[Tensor, Tensor], Tensor]
"""`(outputs, y)` to one loss for each row."""


def cross_entropy(outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    weights = None if weights is None else weights.to(outputs)
    return F.cross_entropy(outputs, y.long(), weights, reduction="none")


def binary_cross_entropy(outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    weights = None if weights is None else weights.to(outputs)
    return _over_known(partial(F.binary_cross_entropy_with_logits, pos_weight=weights), outputs, y)


def mean_squared_error(outputs: Tensor, y: Tensor) -> Tensor:
    return _over_known(F.mse_loss, outputs, y)


def _over_known(loss: Callable[..., Tensor], outputs: Tensor, y: Tensor) -> Tensor:
    """The mean over outputs, in which a missing target counts as no loss."""
    y = y.reshape(outputs.shape).to(full_precision(outputs))
    return (loss(outputs.to(y), y.nan_to_num(), reduction="none") * ~y.isnan()).mean(1)


def full_precision(values: Tensor) -> torch.dtype:
    """At least float32. Mixed precision would round targets and sums to three digits."""
    return torch.promote_types(values.dtype, torch.float32)


ENERGIES: dict[TaskKind, Callable[..., Tensor]] = {
    "classes": cross_entropy,
    "labels": binary_cross_entropy,
    "regression": mean_squared_error,
}
SCORE_NAMES: dict[TaskKind, str] = {"classes": "accuracy", "labels": "auc", "regression": "r2"}


def energy_of(task: Task) -> Energy:
    energy = ENERGIES[task.kind]
    return partial(energy, weights=torch.tensor(task.weights)) if task.weights else energy


def score(task: Task, outputs: Tensor, y: Tensor, detailed: bool = True) -> dict[str, float]:
    """The loss, with `accuracy` for classes, `auc` for labels and `r2` for regression.

    With several labels or targets, each also gets `<name>/auc` or `<name>/r2`. One that has fewer
    than two distinct values here has no score, and is left out of the mean.

    Args:
        y: As the network learns it, which for regression is standardised.
        detailed: Add the scores that suit unbalanced classes and labels.
    """
    if not torch.isfinite(outputs).all():
        return {"loss": float("nan")}
    scores = {"loss": float(energy_of(task)(outputs, y).mean())}
    if task.kind == "classes":
        scores["accuracy"] = int((outputs.argmax(1) == y).sum()) / len(y)
        return scores | (_class_details(outputs, y.long().numpy()) if detailed else {})
    name, each = SCORE_NAMES[task.kind], {}
    for output, (truth, value) in scorable(task, outputs, y).items():
        each[output] = (
            _label_scores(truth, value) if name == "auc" else {name: r2_score(truth, value)}
        )
    means = _means(list(each.values()))
    scores |= {key: value for key, value in means.items() if detailed or key == name}
    return scores | {f"{k}/{name}": float(v[name]) for k, v in each.items() if outputs.shape[1] > 1}


def scorable(task: Task, outputs: Tensor, y: Tensor) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The known truths and their outputs, for each label or target that has two values or more."""
    pairs = {}
    for i, truth in enumerate(y.reshape(outputs.shape).float().numpy().T):
        known = ~np.isnan(truth)
        if len(np.unique(truth[known])) > 1:
            name = task.outputs[i] if task.outputs else str(i)
            pairs[name] = truth[known], outputs.numpy()[known, i]
    return pairs


def _label_scores(truth: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    # Ranked on raw logits: probabilities above 1 - 1e-8 all round to 1, and would tie.
    return {
        "auc": roc_auc_score(truth, logits),
        "pr_auc": average_precision_score(truth, logits),
        "balanced_accuracy": _mean_recall(truth.astype(int), logits > 0),
    }


def _class_details(outputs: Tensor, y: np.ndarray) -> dict[str, float]:
    """Each class is ranked against the rest. Of two classes, only the rarer is."""
    classes, counts = np.unique(y, return_counts=True)
    ranked = [] if len(classes) < 2 else classes.tolist()
    if outputs.shape[1] == len(classes) == 2:
        ranked = [int(counts[1] <= counts[0])]
    each = [_label_scores(y == c, log_odds(outputs, c)) for c in ranked]
    return _means(each) | {"balanced_accuracy": _mean_recall(y, outputs.argmax(1).numpy())}


def log_odds(outputs: Tensor, of: int) -> np.ndarray:
    """Of one class against the rest."""
    others = outputs.double().index_fill(1, torch.tensor(of), -torch.inf)
    return (outputs[:, of] - others.logsumexp(1)).numpy()


def _mean_recall(truth: np.ndarray, predicted: np.ndarray) -> float:
    counts = np.bincount(truth)
    return float(np.mean(np.bincount(truth, truth == predicted)[counts > 0] / counts[counts > 0]))


def _means(each: list[dict[str, float]]) -> dict[str, float]:
    return {key: float(np.mean([one[key] for one in each])) for key in (each[0] if each else ())}
