"""The baseline for molecules: a random forest on Morgan fingerprints."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from gnn_pl.analysis.boosting import as_outputs
from gnn_pl.core.tasks import Regression, Task
from gnn_pl.data.rows import Rows

_TREES, _MAX_ROWS = 100, 20_000


def unpack_fingerprints(rows: Rows) -> sparse.csr_array:
    """Unpack the rows' fingerprints into a sparse matrix of their bits."""
    return sparse.csr_array(np.unpackbits(np.asarray(rows.fingerprints), axis=1), dtype=np.float32)


def fit_forest(task: Task, train: Any, val: Any) -> Callable[..., np.ndarray]:
    """Fit one target. Returns a function from fingerprint bits to outputs like a network's."""
    kind = RandomForestRegressor if isinstance(task, Regression) else RandomForestClassifier
    model = kind(_TREES, max_features="sqrt", n_jobs=torch.get_num_threads(), random_state=0)
    x, y = (part[:: -(-len(train[1]) // _MAX_ROWS)] for part in train)
    # A class that no tree votes for gets half a vote, so that its log loss is finite.
    return as_outputs(model.fit(x, y), task, least=0.5 / _TREES)
