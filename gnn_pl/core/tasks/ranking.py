"""Scores of how well logits put the positive rows first."""

import numpy as np
import torch
from torch import Tensor

Weights = np.ndarray | None  # `(rows,)`, how much each row counts, or `None` for once each.


def ranking_scores(
    truth: np.ndarray, logits: np.ndarray, weights: Weights = None
) -> dict[str, float]:
    """Compute the areas under the ROC curve and under precision against recall, with one sort.

    They equal scikit-learn's, whose checks would take most of a bootstrap's time. Logits are
    ranked, since probabilities above 1 - 1e-8 all round to 1, and would tie.
    """
    order = np.argsort(-logits)
    counts = np.ones(len(order)) if weights is None else weights[order]
    ends = np.r_[np.diff(logits[order]) != 0, True]  # Tied rows pass a threshold together.
    hits, claims = (counts * truth[order]).cumsum()[ends], counts.cumsum()[ends]
    recall, alarms = np.r_[0, hits / hits[-1]], np.r_[0, claims - hits]
    return {
        "auc": float(np.diff(alarms) @ (recall[1:] + recall[:-1]) / (2 * alarms[-1])),
        "pr_auc": float(np.diff(recall) @ (hits / claims.clip(min=1e-300))),
    }


def log_odds(outputs: Tensor) -> np.ndarray:
    """`(rows, classes)`, of each class against the rest, in time linear in the classes."""
    outputs, top = outputs.double(), outputs.argmax(1, keepdim=True)
    total = outputs.logsumexp(1, keepdim=True)
    rest = total + torch.log1p(-(outputs - total).exp())
    # Taking the top class from the total could leave nothing but rounding.
    without_top = outputs.scatter(1, top, -torch.inf).logsumexp(1, keepdim=True)
    return (outputs - rest.scatter(1, top, without_top)).numpy()


def mean_recall(truth: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> float:
    counts = np.bincount(truth, weights)
    hits = np.bincount(truth, (truth == predicted) * (1 if weights is None else weights))
    return float(np.mean(hits[counts > 0] / counts[counts > 0]))


def means(each: list[dict[str, float]]) -> dict[str, float]:
    return {key: float(np.mean([one[key] for one in each])) for key in (each[0] if each else ())}
