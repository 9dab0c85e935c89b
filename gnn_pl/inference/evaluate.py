"""Scoring a model on a labelled file, or on the test rows of its data set."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from gnn_pl.core.errors import InputError
from gnn_pl.core.tasks.bootstrap import Scores, bootstrap
from gnn_pl.data.io.options import ReadOptions
from gnn_pl.data.preprocessing.row_checks import DoubtCounter
from gnn_pl.data.splits import split_units
from gnn_pl.inference.batches import Batch
from gnn_pl.inference.labelled_predictions import LabelledPredictions, rows_by_segment
from gnn_pl.inference.model import TrainedModel, as_trained_model
from gnn_pl.inference.predictor import Predictor
from gnn_pl.inference.sources import TableFile, open_source
from gnn_pl.inference.thresholds import positive_index


def evaluate_file(
    model: TrainedModel,
    source: Path | str,
    *,
    threshold: float | str | None = None,
    positive: str | None = None,
    interval: float | None = None,
    by: str | None = None,
    **read_options: Any,
) -> dict[str, float]:
    """Score a model on the rows of a file that have a target.

    If the model was trained with sample weights and the file has that column, the scores are
    weighted. Rows that get no prediction, such as those of rejected molecules, are left out.

    Args:
        model: From `load_model` or `Run.fit`, or a fitted estimator.
        source: A CSV, Parquet or Excel file with the columns that the model reads, and its targets.
            For a model of images, also a folder with a subfolder for each class.
        threshold, positive: As for `TrainedModel.thresholds`. They add `recall`, `precision` and
            `f1`, and the accuracies are then those at the threshold.
        interval: A level such as 0.9. It adds `coverage`, and the mean `width` or `set_size`.
        by: A column of the file. The rows of each of its values are also scored separately.
        read_options: How to read an ambiguous file, as for `TableData`.

    Returns:
        The scores by name, and the number of `rows`. A score's 95% interval is under
        `bootstrap/<score>/low` and `high`, a column whose distribution differs from training is
        under `drift/<column>`, and the scores for `by` are under `by/<value>/<score>`.

    >>> from gnn_pl import MLP, Run, Toy
    >>> model = Run(data=Toy(), progress=False).fit(MLP, max_epochs=1)
    >>> _ = Path("known.csv").write_text("x0,x1,x2,label\\n2,2,0,1\\n-2,-2,0,0\\n")
    >>> evaluate_file(model, "known.csv")["accuracy"]
    1.0
    """
    model = as_trained_model(model)
    rows = open_source(model, source, ReadOptions(**read_options), DoubtCounter(), by=by)
    if by is not None and not isinstance(rows, TableFile):
        raise InputError(f"by names a column, and {source} is no table. Leave it out.")
    predictor = _predictor(model, by, threshold=threshold, positive=positive, interval=interval)
    if (first := next(batches := rows.labelled_batches(), None)) is None:
        raise InputError(f"{source} has no row with a target.")
    scores = _evaluate(predictor, chain([first], batches))
    rows.warn(predictor.drift)
    return scores


def evaluate_data(model: TrainedModel, data: Any, by: str | None = None, **settings: Any) -> Scores:
    """Score a model like `evaluate_file`, on the test rows of the `DataModule` that trained it."""
    data.setup()
    inputs = model.preprocessor.inputs
    if inputs and model.preprocessor.kept is not None:
        data = data.select_named_inputs(inputs.names)
    data = data.with_mender(model.preprocessor.mender)
    segments, groups = None if by is None else data.test_labels(str(by)), split_units(data.test)
    test = data.evaluation("test")[""]

    def batches() -> Iterator[Batch]:
        for (x, y, weights), rows in zip(test.with_weights(), test.plan_epoch()[1], strict=True):
            selected: Any = (None if c is None else c[rows] for c in (segments, groups))
            yield Batch(x, y, weights, *selected)

    return _evaluate(_predictor(model, by, **settings), batches())


def _predictor(model: TrainedModel, by: str | None, **settings: Any) -> Predictor:
    predictor = Predictor(model, **settings)
    if by is not None and predictor.interval is None:
        with suppress(InputError):  # Segments are compared by 90% intervals, if the model has any.
            predictor = replace(predictor, interval=0.9)
    predictor.start(uses_positive=bool(by))
    return predictor


def _evaluate(predictor: Predictor, batches: Iterator[Batch]) -> Scores:
    """Compute the scores, their bootstrap intervals, the drift, and each segment's scores."""
    rows = predictor.predict_labelled(batches)
    scores = predictor.scores(rows)
    count, width = rows.outputs.shape
    bounds = bootstrap(lambda drawn: predictor.scores(rows.take(drawn)), count, width, rows.groups)
    scores |= {k: v for k, v in bounds.items() if k.split("/")[-2] not in ("rows", "threshold")}
    scores |= {f"drift/{name}": shift for name, shift in predictor.drift.shifts().items()}
    for name, indices in () if rows.segments is None else rows_by_segment(rows.segments).items():
        found = predictor.scores(segment := rows.take(indices)) | _rates(predictor, segment)
        scores |= {f"by/{name}/{key}": value for key, value in found.items() if "/" not in key}
    return scores


def _rates(predictor: Predictor, rows: LabelledPredictions) -> Scores:
    """For a single target, compute its mean, the mean prediction and the share of positives."""
    task, mean = predictor.model.task, partial(np.average, weights=rows.weights)
    if rows.y.numel() > len(rows.y):
        return {}
    if not (targets := predictor.decide(rows.outputs)):
        true, predicted = task.decode(rows.y.numpy())[:, 0], task.predict(rows.outputs)[:, 0]
        return {"true_mean": float(mean(true)), "predicted_mean": float(mean(predicted))}
    if (index := positive_index(targets[0], predictor.model.held_out, predictor.positive)) is None:
        return {}
    return {
        "true_rate": float(mean(rows.y.numpy().ravel() == index)),
        "predicted_rate": float(mean(targets[0].p[:, index])),
        "decision_rate": float(mean(targets[0].chosen == index)),
    }
