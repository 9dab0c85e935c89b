"""The baseline for tables: gradient boosting."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from gnn_pl.core.tasks import Regression, Task
from gnn_pl.data.module import DataModule
from gnn_pl.data.preprocessing.columns import MAX_DENSE_LEVELS, Category

_MAX_ROWS, _MAX_WORK = 200_000, 20_000  # The second is features times outputs.
_MAX_ONE_HOT = 300  # Up to this many levels in all stay one-hot, which is slower but often better.
_MAX_ENCODED_CLASSES = 20  # Target encoding uses the frequencies of at most this many classes.


def boosting_features(
    x: dict[str, Any], y: np.ndarray, data: DataModule
) -> tuple[dict[str, np.ndarray], range] | None:
    """Turn the network's inputs into dense features, with codes in place of many one-hot inputs.

    Args:
        x: The encoded rows of `train`, and of other parts.
        y: The encoded targets of `train`.

    Returns:
        Each part's features and the indices of the codes, or `None` for text or too wide data.
    """
    inputs, task = data.train.inputs, data.train.task
    is_sparse, in_memory = sparse.issparse(x["train"]), all(map(sparse.issparse, x.values()))
    if is_sparse and not (inputs.kind == "numbers" and in_memory):
        return None
    names = [column.name for column in data.preprocessor.columns if isinstance(column, Category)]
    owners, is_level = inputs.owners(), np.isin(inputs.columns or [""] * len(inputs), names)
    is_small = np.bincount(owners)[owners] <= MAX_DENSE_LEVELS
    if (is_level & is_small).sum() <= _MAX_ONE_HOT:
        is_level &= ~is_small
    categories, levels = np.unique(owners[is_level], return_counts=True)
    if ((~is_level).sum() + len(categories)) * len(task.outputs) > _MAX_WORK:
        return None
    if not (is_sparse or len(categories)):
        return x, range(0)
    # Multiplying by this gives each row's level as its input's position, or 0 for a rare level.
    numbering = (owners[:, None] == categories) * np.arange(1.0, len(owners) + 1)[:, None]
    is_large = levels > MAX_DENSE_LEVELS
    parts = {name: [rows @ numbering[:, ~is_large], rows[:, ~is_level]] for name, rows in x.items()}
    if is_large.any():
        codes = {name: rows @ numbering[:, is_large] for name, rows in x.items()}
        for name, means in _target_encoded(codes, y, task):
            parts[name].append(means)
    features = {
        name: np.hstack([block.toarray() if sparse.issparse(block) else block for block in blocks])
        for name, blocks in parts.items()
    }
    return features, range((~is_large).sum())


def _target_encoded(
    codes: dict[str, np.ndarray], y: np.ndarray, task: Task
) -> Iterator[tuple[str, np.ndarray]]:
    """For each target and part, yield the levels' mean targets. Training rows are cross-fitted."""
    targets = (
        y[:, None] == np.arange(len(task.outputs))[:_MAX_ENCODED_CLASSES] if task.has_classes else y
    )
    for target in np.nan_to_num(targets.astype(float)).T:
        encoder = TargetEncoder(target_type="continuous", cv=KFold(5, shuffle=True, random_state=0))
        yield "train", encoder.fit_transform(codes["train"], target)
        yield from ((name, encoder.transform(codes[name])) for name in codes.keys() - {"train"})


def fit_boosting(task: Task, train: Any, val: Any, codes: range) -> Callable[[Any], np.ndarray]:
    """Fit one target, with early stopping. Returns a function from features to outputs."""
    (x, y), (x_val, y_val) = (part[:: -(-len(train[1]) // _MAX_ROWS)] for part in train), val
    settings: dict[str, Any] = {"max_iter": 1000, "max_features": 0.7, "random_state": 0}
    settings["min_samples_leaf"] = min(max(len(y) // 20, 1), 20)
    settings["categorical_features"] = list(codes) or None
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
    """Wrap a scikit-learn model to give a network's outputs. Probabilities get `least` added."""

    def predict(x: Any) -> np.ndarray:
        if isinstance(task, Regression):
            return model.predict(x)[:, None]
        logs = np.full((x.shape[0], len(task.outputs) if task.has_classes else 2), np.log(least))
        logs[:, model.classes_.astype(int)] = np.log(model.predict_proba(x) + least)
        return logs if task.has_classes else np.diff(logs)

    return predict
