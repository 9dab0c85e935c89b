"""The baselines that a network is compared with: a constant, a linear model, and tree models."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from torch import Tensor

from gnn_pl.analysis.boosting import boosting_features, fit_boosting
from gnn_pl.analysis.forest import fit_forest, unpack_fingerprints
from gnn_pl.core.sparse_batch import as_batch, as_matrix
from gnn_pl.core.tasks import Classes, Labels, Regression, Task
from gnn_pl.core.tasks.scoring import weighted_scores
from gnn_pl.data import disk
from gnn_pl.data.module import DataModule

Predict = Callable[[Any], np.ndarray]
Part = tuple[Any, np.ndarray]  # Encoded rows, and their encoded targets.
_STRENGTHS = (1e-3, 1e-2, 0.1, 1, 10, 100)  # scikit-learn's C, from the strongest penalty.
_MAX_IMAGES = 10_000  # The linear model is fitted to at most this many images.
_ABSENT_CLASS_LOGIT = -30.0
_MAX_BYTES = 32_000_000  # Of other rows on disk, the baselines are fitted to a sample this large.
log = logging.getLogger(__name__)


def score_baselines(data: DataModule) -> tuple[dict[str, float], dict[str, Tensor]]:
    """Fit the baselines, and give their scores and each one's outputs for the test rows.

    The scores are `majority/<split>/<score>`, and likewise `linear` and `boosting`, on the
    network's inputs. Molecules also get `forest`, on their fingerprints.

    Each target's linear model takes the penalty that is best on validation rows: L2 or, with more
    inputs than rows, L1.
    """
    log.info("Fitting the baselines. report=false skips them.")
    task, splits = data.train.task, {"val": data.val, "test": data.test}
    is_image = data.train.inputs.kind == "pixels"
    if is_image:
        train, val = data.train.sample(_MAX_IMAGES, np.random.default_rng(0)), data.val
    else:
        train, val = data.train.in_memory(_MAX_BYTES), data.val.in_memory(_MAX_BYTES / 8)
    parts = {"train": train.resampled(), "tuning": val.resampled()} | splits
    x = {
        name: disk.map_blocks(rows.x, lambda block: as_matrix(data.preprocessor.scaling(block)))
        for name, rows in parts.items()
    }
    y = {name: task.encode(rows.y) for name, rows in parts.items()}
    read: dict[str, dict[str, Any]] = defaultdict(lambda: x)  # The features that each model reads.

    def fit_each_target(name: str, fit: Callable[..., Predict]) -> list[Predict]:
        fitted = []
        for target in _targets(task):
            known, tuning = (_labelled(read[name][p], y[p][target]) for p in ("train", "tuning"))
            varies = len(np.unique(known[1])) > 1
            fitted.append((fit if varies else _constant)(task, known, tuning))
        return fitted

    if type(task) in (Classes, Labels, Regression):
        fits: dict[str, Callable[..., Predict]] = {"majority": _constant, "linear": _best_linear}
        if not is_image and (found := boosting_features(x, y["train"], data)):
            read["boosting"], fits["boosting"] = found[0], partial(fit_boosting, codes=found[1])
        if train.fingerprints is not None:
            read["forest"] = {name: unpack_fingerprints(rows) for name, rows in parts.items()}
            fits["forest"] = fit_forest
        models = {name: fit_each_target(name, fit) for name, fit in fits.items()}
    else:
        models = _fit_custom_task(task, (x["train"], y["train"]), (x["tuning"], y["tuning"]))
    metrics, test_outputs = dict[str, float](), {}
    for name, fitted in models.items():
        for split, rows in splits.items():
            each = [disk.per_row(read[name][split], predict) for predict in fitted]
            outputs = torch.tensor(np.hstack(each)).float()
            scores = weighted_scores(task, outputs, torch.from_numpy(y[split]), rows.weights)
            metrics |= {f"{name}/{split}/{key}": value for key, value in scores.items()}
        test_outputs[name] = outputs
    return metrics, test_outputs


def _targets(task: Task) -> list[Any]:
    """List an index into `y` for each target."""
    return [...] if task.has_classes else [(..., i) for i in range(len(task.outputs))]


def _fit_custom_task(task: Task, train: Part, val: Part) -> dict[str, list[Predict]]:
    """Fit the constant and the linear model for a user's own task, from its loss alone."""

    def val_loss(predict: Predict) -> float:
        return float(task.loss(torch.tensor(predict(val[0])), torch.tensor(val[1])).mean())

    fits = (_fit_with_lbfgs(task, *train, penalty=0.5 / (c * len(train[1]))) for c in _STRENGTHS)
    constant = _fit_with_lbfgs(task, train[0][:, :0], train[1], penalty=0)
    return {"majority": [lambda x: constant(x[:, :0])], "linear": [min(fits, key=val_loss)]}


@torch.enable_grad()
def _fit_with_lbfgs(task: Task, x: Any, y: np.ndarray, penalty: float) -> Predict:
    x, targets = as_batch(x), torch.from_numpy(y)
    weight = torch.zeros(x.shape[1], len(task.outputs), requires_grad=True)
    bias = torch.zeros(len(task.outputs), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=100, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = task.loss(x @ weight + bias, targets).mean() + penalty * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(objective)
    return _linear(weight.detach().numpy().T, bias.detach().numpy())


def _labelled(x: Any, y: np.ndarray) -> tuple[Any, np.ndarray]:
    known = ~np.isnan(y)
    return (x, y) if known.all() else (x[known], y[known])


def _constant(task: Task, train: Part, val: Part) -> Predict:
    y = train[1]
    if isinstance(task, Regression):
        row = np.array([y.mean() if len(y) else 0])
    elif isinstance(task, Labels):
        row = np.log([(y.sum() + 0.5) / (len(y) - y.sum() + 0.5)])
    else:
        row = np.log(np.bincount(y, minlength=len(task.outputs)) + 0.5)
    return lambda x: np.tile(row, (x.shape[0], 1))


def _best_linear(task: Task, train: Any, val: Any) -> Predict:
    row_losses = (task if task.has_classes else replace(task, weights=())).loss
    tried: list[tuple[float, Predict]] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for use_l1 in (False, True)[: 1 + (train[0].shape[1] > train[0].shape[0])]:
            last = np.inf
            for predict in _regularization_path(task, train[0], train[1], use_l1):
                loss = float(row_losses(torch.tensor(predict(val[0])), torch.tensor(val[1])).sum())
                # Weaker penalties take ever longer to fit, and only do worse from here.
                if loss > last * 1.001:
                    break
                tried.append((last := loss, predict))
    return min(tried, key=lambda pair: pair[0])[1]


def _regularization_path(task: Task, x: Any, y: np.ndarray, use_l1: bool) -> Iterator[Predict]:
    balance = "balanced" if task.weights else None
    for c in _STRENGTHS:
        if isinstance(task, Regression):
            model = Lasso(0.5 / (c * len(y)), max_iter=200) if use_l1 else Ridge(1 / c)
            yield _linear(model.fit(x, y).coef_[None], model.intercept_)
            continue
        settings = {"C": c, "class_weight": balance, "random_state": 0}
        if use_l1:  # liblinear takes two classes at a time.
            settings |= {"l1_ratio": 1, "solver": "liblinear"}
        classes = np.unique(y).astype(int)
        if use_l1 and len(classes) > 2:
            fitted = [LogisticRegression(**settings).fit(x, y == k) for k in classes]
        else:
            fitted = [LogisticRegression(**settings).fit(x, y)]
        weight, bias = np.vstack([m.coef_ for m in fitted]), np.r_[*(m.intercept_ for m in fitted)]
        if task.has_classes:
            weight, bias = _for_all_classes(weight, bias, classes, len(task.outputs))
        yield _linear(weight, bias)


def _for_all_classes(
    weight: np.ndarray, bias: np.ndarray, classes: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give each class a row of weights. scikit-learn has one row for two, and none if absent."""
    full = np.zeros((count, weight.shape[1]), weight.dtype)
    biases = np.full(count, _ABSENT_CLASS_LOGIT)
    biases[classes] = 0
    full[classes[-len(weight) :]], biases[classes[-len(weight) :]] = weight, bias
    return full, biases


def _linear(weight: np.ndarray, bias: np.ndarray) -> Predict:
    return lambda x: x @ weight.T + bias
