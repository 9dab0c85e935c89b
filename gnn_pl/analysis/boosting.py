"""The baseline that most people with a table would pick: gradient boosting."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from gnn_pl.core.inputs import Inputs
from gnn_pl.core.tasks import Regression, Task
from gnn_pl.data.preprocessing.columns import MAX_DENSE_LEVELS

MOST_ROWS, _MOST_WORK = 200_000, 20_000  # The second is inputs times outputs.
_MOST_MEANS = 20  # Classes whose shares stand for a level.


def for_boosting(
    x: dict[str, Any], y: np.ndarray, inputs: Inputs, task: Task
) -> dict[str, np.ndarray] | None:
    """Each part of the rows as a dense array, or `None` if they are words, or too wide.

    Args:
        x: The encoded rows of `train`, and of other parts.
        y: The encoded targets of `train`.
    """
    if sparse.issparse(x["train"]) and inputs.kind == "numbers":
        x = _with_levels_as_means(x, y, inputs.owners(), task)
    fits = (
        isinstance(x["train"], np.ndarray) and x["train"].shape[1] * len(task.outputs) <= _MOST_WORK
    )
    return x if fits else None


def _with_levels_as_means(
    x: dict[str, Any], y: np.ndarray, owners: np.ndarray, task: Task
) -> dict[str, np.ndarray]:
    """Each category of many levels as its levels' mean targets, which are cross-fitted."""
    many = np.flatnonzero(np.bincount(owners) > MAX_DENSE_LEVELS)
    numbering = (owners[:, None] == many) * np.arange(1, len(owners) + 1)[:, None]
    targets = (
        np.eye(len(task.outputs))[y][:, :_MOST_MEANS] if task.has_classes else np.nan_to_num(y)
    )
    parts = {name: [rows[:, ~np.isin(owners, many)].toarray()] for name, rows in x.items()}
    for target in targets.T:
        encoder = TargetEncoder(target_type="continuous", cv=KFold(5, shuffle=True, random_state=0))
        parts["train"].append(encoder.fit_transform(x["train"] @ numbering, target))
        for name in x.keys() - {"train"}:
            parts[name].append(encoder.transform(x[name] @ numbering))
    return {name: np.hstack(each) for name, each in parts.items()}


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
