"""Collecting outputs over batches and processes, to score them all at once."""

from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from gnn_pl.core.tasks import Task


class Scores(Metric):
    """`Task.score` as a metric."""

    full_state_update = False
    outputs: list[Tensor]
    targets: list[Tensor]

    def __init__(self, task: Task, detailed: bool = True) -> None:
        super().__init__()
        self.task, self.detailed = task, detailed
        self.add_state("outputs", [], dist_reduce_fx="cat")
        self.add_state("targets", [], dist_reduce_fx="cat")

    def update(self, outputs: Tensor, y: Tensor) -> None:
        self.outputs.append(outputs.float())
        self.targets.append(y)

    def keep(self, rows: int | None) -> None:
        """Forget all but the first `rows`."""
        self.outputs = [dim_zero_cat(self.outputs)[:rows]]
        self.targets = [dim_zero_cat(self.targets)[:rows]]

    def compute(self) -> dict[str, float]:
        outputs, y = dim_zero_cat(self.outputs).cpu(), dim_zero_cat(self.targets).cpu()
        return self.task.score(outputs, y, self.detailed)
