"""Scores of how well logits put the positive rows first."""

import numpy as np
import torch
from torch import Tensor

Weights = np.ndarray | None  # `(rows,)` sample weights, or `None` if all rows count equally.


def ranking_scores(
    truth: np.ndarray, logits: np.ndarray, weights: Weights = None
) -> dict[str, float]:
    """Compute the area under the ROC curve, and the average precision, with one sort.

    They equal scikit-learn's, whose checks would take most of a bootstrap's time. Logits are
    ranked, since probabilities above 1 - 1e-8 all round to 1, and would tie.
    """
    order = np.argsort(-logits)
    counts = np.ones(len(order)) if weights is None else weights[order]
    ends = np.r_[np.diff(logits[order]) != 0, True]  # Tied rows pass a threshold together.
    hits, flagged = (counts * truth[order]).cumsum()[ends], counts.cumsum()[ends]
    recall, negatives = np.r_[0, hits / hits[-1]], np.r_[0, flagged - hits]
    return {
        "auc": float(np.diff(negatives) @ (recall[1:] + recall[:-1]) / (2 * negatives[-1])),
        "pr_auc": float(np.diff(recall) @ (hits / flagged.clip(min=1e-300))),
    }


def log_odds(outputs: Tensor) -> np.ndarray:
    """Compute the `(rows, classes)` log odds of each class against the rest, in linear time."""
    if outputs.shape[1] == 2:
        return (logits := outputs.double().numpy()) - logits[:, ::-1]
    outputs, top = outputs.double(), outputs.argmax(1, keepdim=True)
    total = outputs.logsumexp(1, keepdim=True)
    rest = total + torch.log1p(-(outputs - total).exp())
    # Subtracting the top class from the total could leave only rounding error.
    without_top = outputs.scatter(1, top, -torch.inf).logsumexp(1, keepdim=True)
    return (outputs - rest.scatter(1, top, without_top)).numpy()


def mean_recall(truth: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> float:
    """Compute the balanced accuracy: the mean recall of the classes that occur."""
    counts = np.bincount(truth, weights)
    hits = np.bincount(truth, (truth == predicted) * (1 if weights is None else weights))
    return float(np.mean(hits[counts > 0] / counts[counts > 0]))


def means(scores: list[dict[str, float]]) -> dict[str, float]:
    """Average dictionaries of scores, key by key."""
    return {k: float(np.mean([one[k] for one in scores])) for k in (scores[0] if scores else ())}
