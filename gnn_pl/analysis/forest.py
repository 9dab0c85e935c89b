"""The baseline for molecules: a random forest on Morgan fingerprints."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from gnn_pl.analysis.boosting import as_outputs
from gnn_pl.core.tasks import Regression, Task

_TREES, _MAX_ROWS = 100, 20_000


def unpack_fingerprints(fingerprints: np.ndarray) -> sparse.csr_array:
    """Unpack `(rows, bytes)` of fingerprints into a sparse matrix of their bits."""
    return sparse.csr_array(np.unpackbits(fingerprints, axis=1), dtype=np.float32)


def fit_forest(task: Task, x: sparse.csr_array, y: np.ndarray) -> Callable[..., np.ndarray]:
    """Fit one target. Returns a function from fingerprint bits to outputs like a network's."""
    kind = RandomForestRegressor if isinstance(task, Regression) else RandomForestClassifier
    model = kind(_TREES, max_features="sqrt", n_jobs=torch.get_num_threads(), random_state=0)
    step = -(-len(y) // _MAX_ROWS)
    # A class that no tree votes for gets half a vote, so that its log loss is finite.
    return as_outputs(model.fit(x[::step], y[::step]), task, least=0.5 / _TREES)
