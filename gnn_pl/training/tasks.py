"""Each kind of task's loss and scores."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import r2_score, roc_auc_score
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from gnn_pl.schema import TaskKind

Energy = Callable[[Tensor, Tensor], Tensor]
"""`(outputs, y)` to one loss for each row."""


def cross_entropy(outputs: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(outputs, y.long(), reduction="none")


def binary_cross_entropy(outputs: Tensor, y: Tensor) -> Tensor:
    return _over_known(F.binary_cross_entropy_with_logits, outputs, y)


def mean_squared_error(outputs: Tensor, y: Tensor) -> Tensor:
    return _over_known(F.mse_loss, outputs, y)


def _over_known(loss: Callable[..., Tensor], outputs: Tensor, y: Tensor) -> Tensor:
    """The mean over outputs, in which a missing target counts as no loss."""
    y = y.reshape(outputs.shape).to(outputs.dtype)
    return (loss(outputs, y.nan_to_num(), reduction="none") * ~y.isnan()).mean(1)


ENERGIES: dict[TaskKind, Energy] = {
    "classes": cross_entropy,
    "labels": binary_cross_entropy,
    "regression": mean_squared_error,
}
SCORE_NAMES: dict[TaskKind, str] = {"classes": "accuracy", "labels": "auc", "regression": "r2"}


class Scores(Metric):
    """The loss, with `accuracy` for classes, `auc` for labels and `r2` for regression.

    With several labels or targets, each also gets `<name>/auc` or `<name>/r2`. One that has fewer
    than two distinct values here has no score, and is left out of the mean.
    """

    full_state_update = False
    outputs: list[Tensor]
    targets: list[Tensor]

    def __init__(self, kind: TaskKind, names: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.kind, self.names = kind, names
        self.add_state("outputs", [], dist_reduce_fx="cat")
        self.add_state("targets", [], dist_reduce_fx="cat")

    def update(self, outputs: Tensor, y: Tensor) -> None:
        self.outputs.append(outputs.float())
        self.targets.append(y)

    def compute(self) -> dict[str, float]:
        outputs, y = dim_zero_cat(self.outputs).cpu(), dim_zero_cat(self.targets).cpu()
        scores = {"loss": float(ENERGIES[self.kind](outputs, y).mean())}
        if not torch.isfinite(outputs).all():
            return {"loss": float("nan")}
        if self.kind == "classes":
            return scores | {"accuracy": int((outputs.argmax(1) == y).sum()) / len(y)}
        # Ranked on raw logits: probabilities above 1 - 1e-8 all round to 1, and would tie.
        name, score = SCORE_NAMES[self.kind], roc_auc_score if self.kind == "labels" else r2_score
        each = {}
        for i, truth in enumerate(y.reshape(outputs.shape).float().numpy().T):
            known = ~np.isnan(truth)
            if len(np.unique(truth[known])) > 1:
                output = self.names[i] if self.names else i
                each[f"{output}/{name}"] = float(score(truth[known], outputs.numpy()[known, i]))
        if each:
            scores[name] = float(np.mean(list(each.values())))
        return scores | each if outputs.shape[1] > 1 else scores
