"""Writing a file of predictions."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gnn_pl.core.errors import InputError, require_count, require_flag
from gnn_pl.data.io.options import ReadOptions, as_list
from gnn_pl.data.io.writing import write_table
from gnn_pl.data.preprocessing.row_checks import DoubtCounter
from gnn_pl.inference.batches import BATCH_ROWS
from gnn_pl.inference.explainer import Explainer
from gnn_pl.inference.model import TrainedModel, as_trained_model
from gnn_pl.inference.predictor import Predictions, Predictor
from gnn_pl.inference.reasons import reason_columns
from gnn_pl.inference.sources import Source, SuspiciousColumns, TableFile, open_source
from gnn_pl.methods.base import terms_of

log = logging.getLogger(__name__)


def predict_file(
    model: TrainedModel,
    source: Path | str,
    output: Path | str,
    keep: Sequence[str] = (),
    *,
    threshold: float | str | None = None,
    positive: str | None = None,
    interval: float | None = None,
    explain: int | None = None,
    terms: bool = False,
    **read_options: Any,
) -> int:
    """Write one row of predictions for each row of a file.

    Args:
        model: From `load_model` or `Run.fit`, or a fitted estimator.
        source: A CSV, Parquet or Excel file with the columns that the model reads. For a
            model of images, also an image or a folder of them, and for a model of arrays an
            `.npz` or svmlight file.
        output: A `.csv`, `.tsv` or `.parquet` file. An existing file is replaced only if it is an
            unchanged earlier file of predictions.
        keep: Columns to copy to the output. Identifier columns are always copied.
        threshold, positive: As for `TrainedModel.thresholds`.
        interval: A level such as 0.9. It adds the columns `lower` and `upper`, or `classes`.
        explain: How many reasons to add for each row, as `reason_1`, `effect_1` and so on.
        terms: For an additive network, add a column for each of `TrainedModel.terms`.
        read_options: How to read an ambiguous file, as for `TableData`.

    Returns:
        The number of rows written.

    >>> from gnn_pl import MLP, Run, Toy
    >>> model = Run(data=Toy(), progress=False).fit(MLP, max_epochs=1)
    >>> _ = Path("new.csv").write_text("x0,x1,x2\\n2,2,0\\n-2,-2,0\\n")
    >>> predict_file(model, "new.csv", "predictions.csv")
    2
    """
    written, read = Path(output).expanduser(), Path(source).expanduser()
    if written.exists() and read.exists() and written.samefile(read):
        raise InputError(f"The output would overwrite {read}. Give it another name.")
    model = as_trained_model(model)
    require_flag("terms", terms)
    if terms and not terms_of(model.network):
        raise InputError("terms=true needs an additive network. For others, give explain=3.")
    if explain is not None:
        require_count("explain", explain, least=0)

    def write(doubts: DoubtCounter) -> int:
        predictor = Predictor(model, threshold, positive, interval)
        predictor.start(uses_positive=bool(explain or terms))
        rows = open_source(model, source, ReadOptions(**read_options), doubts, keep=as_list(keep))
        return write_table(output, _tables(predictor, rows, explain, terms), command="predict")

    try:
        return write(DoubtCounter())
    except SuspiciousColumns as found:  # This is rare, and is only known after the last row.
        return write(DoubtCounter(found.args[0]))


def _tables(
    predictor: Predictor, source: Source, explain: int | None, terms: bool
) -> Iterator[pa.Table]:
    warned_rows = 0
    for predictions in predictor.predict(source.batches()):
        batch, columns = predictions.batch, _prediction_columns(predictor, predictions)
        if explain or terms:
            columns |= _explanation_columns(predictor, predictions, explain, terms)
        if batch.skipped.any():
            columns = {name: pa.array(v, mask=batch.skipped) for name, v in columns.items()}
        warned_rows += int(np.count_nonzero(batch.notes["warning"]))
        columns |= batch.notes | {"warning": pa.array(batch.notes["warning"], pa.string())}
        copied = {f"input_{k}" if k in columns else k: v for k, v in batch.identifiers.items()}
        yield pa.table(copied | columns)
    source.warn(predictor.drift)
    if warned_rows and isinstance(source, TableFile):
        log.info("%d of %d rows have a warning.", warned_rows, source.doubts.rows)


def _prediction_columns(predictor: Predictor, predictions: Predictions) -> dict[str, Any]:
    model, (_, outputs, decisions, intervals) = predictor.model, predictions
    columns = model.task.prediction_columns(outputs)
    for target in decisions if predictor.thresholds() else ():
        columns[_prefixed(target.name, "prediction")] = target.chosen_names()
    if intervals is not None and decisions:
        for target, sets in zip(decisions, intervals.swapaxes(0, 1), strict=True):
            names = np.array(target.classes, object)
            texts = [" | ".join(names[row]) for row in sets]
            columns[_prefixed(target.name, "classes")] = np.array(texts, str)
    elif intervals is not None:
        for name, lower, upper in zip(_target_names(model), *intervals.T, strict=True):
            columns |= {_prefixed(name, "lower"): lower, _prefixed(name, "upper"): upper}
    return columns


def _explanation_columns(
    predictor: Predictor, predictions: Predictions, explain: int | None, terms: bool
) -> dict[str, np.ndarray]:
    """Compute reasons and terms in small batches, since a text has an effect for every word."""
    model, thresholds = predictor.model, list(predictor.thresholds().values())
    explainer, columns = Explainer(**vars(model)), dict[str, np.ndarray]()
    for index, name in enumerate(_target_names(model)):
        parts, output = [], name or predictor.positive
        for number, batch in enumerate(predictions.batch.split()):
            part, signs = dict[str, np.ndarray](), None
            if thresholds:  # Only the effects that pushed towards a decision are reasons for it.
                chosen = predictions.decisions[index].chosen[number * BATCH_ROWS :][:BATCH_ROWS]
                signs = np.where(chosen == thresholds[0].index, 1, -1)
            if explain:
                why = explainer(batch.x, batch.raw, output)
                part |= reason_columns(why, explain, explainer.is_part, signs)
            if terms:
                why = explainer.terms(batch.x, output)
                pairs = zip(why.feature_names, why.values.T, strict=True)
                part |= {f"term: {k}": v for k, v in pairs} | {"terms_baseline": why.base_values}
            parts.append(part | ({"explained": why.explained} if model.task.has_classes else {}))
        columns |= {_prefixed(name, k): np.concatenate([p[k] for p in parts]) for k in parts[0]}
    return columns


def _target_names(model: TrainedModel) -> tuple[str, ...]:
    """Return the names that prefix each target's columns. A single target has an empty one."""
    task = model.task
    return task.outputs if len(task.outputs) > 1 and not task.has_classes else ("",)


def _prefixed(target: str, column: str) -> str:
    return f"{target}_{column}" if target else column
