"""Collecting outputs over batches and processes, to score them all at once."""

import numpy as np
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.scoring import weighted_scores


class Scores(Metric):
    """`Task.score` as a torchmetrics metric."""

    full_state_update = False
    outputs: list[Tensor]
    targets: list[Tensor]

    def __init__(self, task: Task, detailed: bool = True) -> None:
        super().__init__()
        self.task, self.detailed = task, detailed
        self.weights: np.ndarray | None = None  # The rows' sample weights, in their order.
        self.add_state("outputs", [], dist_reduce_fx="cat")
        self.add_state("targets", [], dist_reduce_fx="cat")

    def update(self, outputs: Tensor, y: Tensor) -> None:
        self.outputs.append(outputs.float())
        self.targets.append(y)

    def keep(self, rows: int | None) -> None:
        """Discard all but the first `rows` rows."""
        self.outputs = [dim_zero_cat(self.outputs)[:rows]]
        self.targets = [dim_zero_cat(self.targets)[:rows]]

    @property
    def rows(self) -> int:
        """The number of rows that this process has seen."""
        return sum(map(len, self.targets))

    def compute(self) -> dict[str, float]:
        outputs, y = dim_zero_cat(self.outputs).cpu(), dim_zero_cat(self.targets).cpu()
        return weighted_scores(self.task, outputs, y, self.weights, self.detailed)
