"""The baseline that most people with a table would pick: gradient boosting."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from gnn_pl.core.tasks import Regression, Task

MOST_ROWS, _MOST_WORK = 200_000, 20_000  # The second is inputs times outputs.


def suits_boosting(x: Any, task: Task) -> bool:
    return isinstance(x, np.ndarray) and x.shape[1] * len(task.outputs) <= _MOST_WORK


def boosted(task: Task, train: Any, val: Any) -> Callable[[Any], np.ndarray]:
    """For one target, from encoded rows to outputs as a network's. Validation rows stop it."""
    (x, y), (x_val, y_val) = (part[:: -(-len(train[1]) // MOST_ROWS)] for part in train), val
    settings: dict[str, Any] = {"max_iter": 1000, "max_features": 0.7, "random_state": 0}
    settings["min_samples_leaf"] = min(max(len(y) // 20, 1), 20)
    if isinstance(task, Regression):
        model = HistGradientBoostingRegressor(**settings)
    else:
        model = HistGradientBoostingClassifier(
            **settings, class_weight="balanced" if task.weights else None
        )
        x_val, y_val = x_val[known := np.isin(y_val, y)], y_val[known]
    if len(y_val):
        model.set_params(early_stopping=True).fit(x, y, X_val=x_val, y_val=y_val)
    else:
        model.set_params(early_stopping=False, max_iter=50).fit(x, y)
    return as_outputs(model, task, least=1e-9)


def as_outputs(model: Any, task: Task, least: float) -> Callable[[Any], np.ndarray]:
    """A fitted scikit-learn model's predictions, with `least` added to each probability."""

    def predict(x: Any) -> np.ndarray:
        if isinstance(task, Regression):
            return model.predict(x)[:, None]
        logs = np.full((x.shape[0], len(task.outputs) if task.has_classes else 2), np.log(least))
        logs[:, model.classes_.astype(int)] = np.log(model.predict_proba(x) + least)
        return logs if task.has_classes else np.diff(logs)

    return predict
