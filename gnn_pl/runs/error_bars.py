"""Bootstrap intervals for a run's test scores, and for its lead over each baseline."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.bootstrap import Scores, bootstrap
from gnn_pl.core.tasks.scoring import weighted_scores
from gnn_pl.data.rows import Rows
from gnn_pl.data.splits import split_units
from gnn_pl.inference.labelled_predictions import LabelledPredictions


def error_bars(
    task: Task, test: Rows, tested: LabelledPredictions, baselines: Mapping[str, Tensor]
) -> Scores:
    """Give intervals for `test/<score>`, and for `<baseline>/difference/<score>`.

    A difference is the network's score minus the baseline's, on the same resampled rows.

    Args:
        baselines: Each baseline's outputs for the test rows.
    """

    def score(rows: np.ndarray) -> Scores:
        drawn = tested.take(rows)
        of_network = weighted_scores(task, drawn.outputs, drawn.y, drawn.weights)
        scores = {f"test/{name}": value for name, value in of_network.items()}
        for baseline, outputs in baselines.items():
            of_baseline = weighted_scores(test.task, outputs[rows], drawn.y, drawn.weights)
            both = (name for name in of_network if name in of_baseline and "/" not in name)
            scores |= {
                f"{baseline}/difference/{name}": of_network[name] - of_baseline[name]
                for name in both
            }
        return scores

    return bootstrap(score, len(tested.y), tested.outputs.shape[1], split_units(test))
