"""The baseline that a chemist would pick: a random forest on Morgan fingerprints."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from gnn_pl.analysis.boosting import as_outputs
from gnn_pl.core.tasks import Regression, Task

_TREES, _MOST_ROWS = 100, 20_000


def bits_of(fingerprints: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(np.unpackbits(fingerprints, axis=1), dtype=np.float32)


def forest(task: Task, x: sparse.csr_array, y: np.ndarray) -> Callable[..., np.ndarray]:
    """For one target, from `bits_of` to outputs as a network's."""
    kind = RandomForestRegressor if isinstance(task, Regression) else RandomForestClassifier
    model = kind(_TREES, max_features="sqrt", n_jobs=torch.get_num_threads(), random_state=0)
    step = -(-len(y) // _MOST_ROWS)
    # No tree's vote is not the same as never.
    return as_outputs(model.fit(x[::step], y[::step]), task, least=0.5 / _TREES)
